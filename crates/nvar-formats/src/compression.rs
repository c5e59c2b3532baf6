//! All decompression, so that one place bounds its output.

use std::borrow::Cow;
use std::io::Read;

use crate::{Error, Result};

/// The largest cubin in NVIDIA's own libraries has about 90 MB.
const MAX_DECOMPRESSED_SIZE: usize = 512 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Compression {
    None,
    Lz4Block,
    Zstd,
    Zlib,
}

impl Compression {
    /// Decodes `input`, whose header promised `size` bytes.
    pub(crate) fn decode(self, input: &[u8], size: u64) -> Result<Cow<'_, [u8]>> {
        type Decoder = fn(&[u8], &mut [u8]) -> Option<usize>;
        let (name, decoder): (&str, Decoder) = match self {
            Self::None => return Ok(Cow::Borrowed(input)),
            Self::Lz4Block => ("LZ4", |input, output| lz4_flex::block::decompress_into(input, output).ok()),
            Self::Zstd => ("zstd", |input, output| zrip::decompress_to_slice(input, output).ok()),
            Self::Zlib => ("zlib", |input, output| {
                flate2::bufread::ZlibDecoder::new(input).read_exact(output).ok().map(|()| output.len())
            }),
        };
        let size = usize::try_from(size).ok().filter(|&size| size <= MAX_DECOMPRESSED_SIZE).ok_or_else(|| {
            let limit = MAX_DECOMPRESSED_SIZE >> 20;
            Error::unsupported(format!("a GPU image of {size} bytes is over the limit of {limit} MiB"))
        })?;
        let mut output = vec![0; size];
        if decoder(input, &mut output) != Some(size) {
            return Err(Error::damaged(format!("the {name} data of a GPU image does not decompress")));
        }
        Ok(Cow::Owned(output))
    }

    /// Where the zstd or zlib stream at the start of `input` ends.
    pub(crate) fn stream_size(self, input: &[u8]) -> Result<u64> {
        let size = if self == Self::Zlib {
            let mut decoder = flate2::bufread::ZlibDecoder::new(input);
            let read = std::io::copy(&mut decoder.by_ref().take(MAX_DECOMPRESSED_SIZE as u64), &mut std::io::sink());
            read.ok().map(|_| decoder.total_in())
        } else {
            zrip::frame::find_frame_compressed_size(input).ok().map(|size| size as u64)
        };
        size.ok_or_else(|| Error::damaged("the data of a GPU image does not decompress"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::Write;

    #[test]
    fn each_codec_decodes_exactly_the_promised_size() {
        let text = b"device code ".repeat(20);
        let mut zlib = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
        zlib.write_all(&text).unwrap();
        for (codec, packed) in [
            (Compression::Lz4Block, lz4_flex::block::compress(&text)),
            (Compression::Zstd, zrip::compress(&text, 3).unwrap()),
            (Compression::Zlib, zlib.finish().unwrap()),
        ] {
            assert_eq!(codec.decode(&packed, 240).unwrap(), &text[..]);
            if codec != Compression::Lz4Block {
                assert_eq!(codec.stream_size(&[&packed[..], &[0; 9]].concat()).unwrap(), packed.len() as u64);
            }
            assert!(matches!(codec.decode(&packed, 241), Err(Error::Damaged(_))));
            assert!(matches!(codec.decode(&packed, 1 << 40), Err(Error::Unsupported(_))));
        }
    }
}
