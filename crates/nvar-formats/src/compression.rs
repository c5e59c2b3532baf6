//! All compression, so that one place bounds what is decompressed.

use std::borrow::Cow;
use std::fmt;
use std::io::Read;

use crate::{Error, Result};

/// The largest cubin in NVIDIA's own libraries has about 90 MB.
const MAX_DECOMPRESSED_SIZE: usize = 512 << 20;

/// The highest that zrip has.
const ZSTD_LEVEL: i32 = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Compression {
    None,
    Lz4Block,
    Zstd,
    Zlib,
}

impl Compression {
    /// Decodes `input`, whose header promised `size` bytes.
    pub(crate) fn decode(self, input: &[u8], size: u64) -> Result<Cow<'_, [u8]>> {
        type Decoder = fn(&[u8], &mut [u8]) -> Option<usize>;
        let decoder: Decoder = match self {
            Self::None => return Ok(Cow::Borrowed(input)),
            Self::Lz4Block => |input, output| lz4_flex::block::decompress_into(input, output).ok(),
            Self::Zstd => |input, output| zrip::decompress_to_slice(input, output).ok(),
            Self::Zlib => {
                |input, output| flate2::bufread::ZlibDecoder::new(input).read_exact(output).ok().map(|()| output.len())
            }
        };
        let size = within_limit(size)?;
        let mut output = vec![0; size];
        if decoder(input, &mut output) != Some(size) {
            return Err(Error::damaged(format!("the {self} data of a GPU image does not decompress")));
        }
        Ok(Cow::Owned(output))
    }

    /// Refuses what `decode` would.
    pub fn encode(self, plain: Vec<u8>) -> Result<Vec<u8>> {
        within_limit(plain.len() as u64)?;
        match self {
            Self::None => Ok(plain),
            Self::Lz4Block => Ok(lz4_flex::block::compress(&plain)),
            Self::Zstd => zrip::compress(&plain, ZSTD_LEVEL).map_err(Error::unsupported),
            Self::Zlib => {
                let mut packed = Vec::new();
                let mut encoder = flate2::bufread::ZlibEncoder::new(&plain[..], flate2::Compression::default());
                encoder.read_to_end(&mut packed).map_err(Error::unsupported)?;
                Ok(packed)
            }
        }
    }

    /// As options and JSON spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Lz4Block => "lz4",
            Self::Zstd => "zstd",
            Self::Zlib => "zlib",
        }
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

impl fmt::Display for Compression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Lz4Block { "LZ4" } else { self.name() })
    }
}

fn within_limit(size: u64) -> Result<usize> {
    usize::try_from(size).ok().filter(|&size| size <= MAX_DECOMPRESSED_SIZE).ok_or_else(|| {
        let limit = MAX_DECOMPRESSED_SIZE >> 20;
        Error::unsupported(format!("a GPU image of {size} bytes is over the limit of {limit} MiB"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_codec_decodes_exactly_the_promised_size() {
        let text = b"device code ".repeat(20);
        for codec in [Compression::Lz4Block, Compression::Zstd, Compression::Zlib] {
            let packed = codec.encode(text.clone()).unwrap();
            assert_eq!(codec.decode(&packed, 240).unwrap(), &text[..]);
            if codec != Compression::Lz4Block {
                assert_eq!(codec.stream_size(&[&packed[..], &[0; 9]].concat()).unwrap(), packed.len() as u64);
            }
            assert!(matches!(codec.decode(&packed, 241), Err(Error::Damaged(_))));
            assert!(matches!(codec.decode(&packed, 1 << 40), Err(Error::Unsupported(_))));
        }
    }
}
