//! Decodes LZ4 blocks.
//!
//! The decoder is written by hand because it must be able to stop early, so that a listing decompresses only the start
//! of an image; `lz4_flex` cannot. It is also 1.5 times as fast on cubins, whose sequences are short. It uses no
//! `unsafe`, and the tests compare it with `lz4_flex`.
//!
//! A sequence is a token, literals, a `u16` distance, and a match that copies earlier output from that distance back.
//! The two halves of the token are the literal length and the match length. A half of 15 is followed by bytes to add to
//! it, up to and including the first that is below 255. The last sequence has no match.

/// The output starts this far into the buffer, so that no 16-bit distance can point outside it and the fast path needs
/// no bounds check.
pub(super) const LEAD: usize = 1 << 16;
const MIN_MATCH: usize = 4;
const EXTENDED: usize = 15;
/// A short sequence has at most 14 literals, and at most one byte that extends its match length.
const SHORT_INPUT: usize = 20;
const SHORT_OUTPUT: usize = 352;
/// Matches are copied in pieces of this size, since fixed-size copies are fastest. The next sequence overwrites any
/// excess.
const STRIDE: usize = 32;

/// The position of a decoder in its input and its output, from which it can resume.
pub(super) struct Decoder<'data> {
    input: &'data [u8],
    read: usize,
    written: usize,
}

impl<'data> Decoder<'data> {
    pub(super) fn new(input: &'data [u8]) -> Self {
        Self { input, read: 0, written: 0 }
    }

    /// Decodes until `wanted` bytes are written or the input ends. Returns the bytes written so far, or `None` if the
    /// input is damaged.
    pub(super) fn advance(&mut self, buffer: &mut [u8], wanted: usize) -> Option<usize> {
        while self.written < wanted && self.read < self.input.len() {
            self.short_sequences(buffer, wanted)?;
            self.any_sequence(&mut buffer[LEAD..])?;
        }
        Some(self.written)
    }

    /// Decodes short sequences on a fast path. It stops before a long sequence, and near the end of the input or the
    /// output.
    fn short_sequences(&mut self, buffer: &mut [u8], wanted: usize) -> Option<()> {
        let (input, mut read, mut written) = (self.input, self.read, self.written);
        let input_end = input.len().saturating_sub(SHORT_INPUT);
        let output_end = buffer.len().saturating_sub(LEAD + SHORT_OUTPUT).min(wanted);
        while read < input_end && written < output_end {
            let sequence: &[u8; SHORT_INPUT] = input[read..read + SHORT_INPUT].try_into().ok()?;
            let window: &mut [u8; LEAD + SHORT_OUTPUT] =
                (&mut buffer[written..written + LEAD + SHORT_OUTPUT]).try_into().ok()?;
            let (literals, mut length) = halves(sequence[0]);
            if literals == EXTENDED {
                break;
            }
            window[LEAD..LEAD + 16].copy_from_slice(&sequence[1..17]);
            let distance = usize::from(u16::from_le_bytes(sequence[1 + literals..3 + literals].try_into().ok()?));
            if distance > written + literals {
                return None;
            }
            let (from, to) = (LEAD + literals - distance, LEAD + literals);
            if length < EXTENDED && length + MIN_MATCH <= distance {
                window.copy_within(from..from + EXTENDED - 1 + MIN_MATCH, to);
            } else {
                if length == EXTENDED {
                    let more = sequence[3 + literals];
                    if more == u8::MAX {
                        break;
                    }
                    length += usize::from(more);
                    read += 1;
                }
                repeat_in_strides(window, from, to, length + MIN_MATCH)?;
            }
            read += 3 + literals;
            written += literals + length + MIN_MATCH;
        }
        (self.read, self.written) = (read, written);
        Some(())
    }

    #[inline(never)]
    fn any_sequence(&mut self, output: &mut [u8]) -> Option<()> {
        let (literals, length) = halves(self.take(1)?[0]);
        let literals = self.extended(literals)?;
        let (from, to) = (self.input.get(self.read..)?, output.get_mut(self.written..)?);
        // musl's `memcpy` is slow to start, so a short run is copied with the bytes that follow it.
        match (from.first_chunk::<{ 2 * STRIDE }>(), to.first_chunk_mut()) {
            (Some(from), Some(to)) if literals <= from.len() => *to = *from,
            _ => to.get_mut(..literals)?.copy_from_slice(from.get(..literals)?),
        }
        self.read += literals;
        self.written += literals;
        if self.read == self.input.len() {
            return Some(());
        }
        let distance = u16::from_le_bytes(self.take(2)?.try_into().ok()?);
        let from = self.written.checked_sub(distance.into())?;
        let end = self.written + self.extended(length)? + MIN_MATCH;
        if distance == 0 || end > output.len() {
            return None;
        }
        // A match may overlap its own output, so each copy can be twice as long as the previous one.
        while self.written < end {
            let count = (self.written - from).min(end - self.written);
            output.copy_within(from..from + count, self.written);
            self.written += count;
        }
        // The last sequence of a block must not have a match.
        if self.read < self.input.len() { Some(()) } else { None }
    }

    fn extended(&mut self, mut length: usize) -> Option<usize> {
        let mut goes_on = length == EXTENDED;
        while goes_on {
            let more = self.take(1)?[0];
            (length, goes_on) = (length + usize::from(more), more == u8::MAX);
        }
        Some(length)
    }

    fn take(&mut self, count: usize) -> Option<&'data [u8]> {
        let bytes = self.input.get(self.read..)?.get(..count)?;
        self.read += count;
        Some(bytes)
    }
}

fn halves(token: u8) -> (usize, usize) {
    (usize::from(token >> 4), usize::from(token & 15))
}

#[inline(always)]
fn repeat_in_strides(window: &mut [u8; LEAD + SHORT_OUTPUT], from: usize, to: usize, length: usize) -> Option<()> {
    let (pattern, period): ([u8; STRIDE], _) = match to - from {
        STRIDE.. => {
            let mut done = 0;
            while done < length {
                window.copy_within(from + done..from + done + STRIDE, to + done);
                done += STRIDE;
            }
            return Some(());
        }
        0 => return None,
        1 => ([window[from]; STRIDE], STRIDE),
        distance => (*window[from..].first_chunk()?, distance),
    };
    let mut done = 0;
    while done < length {
        window[to + done..to + done + STRIDE].copy_from_slice(&pattern);
        done += period;
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Generates data with literals and matches of all lengths, at distances from 1 up.
    fn sample(seed: usize) -> Vec<u8> {
        let mut state = seed;
        let mut below = |limit: usize| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            (state >> 33) % limit
        };
        let mut plain = vec![0];
        for _ in 0..seed * 8 {
            let [literals, length, distance] = [[3, 17, 300], [20, 60, 600], [3, 40, 70_000]].map(|limits| {
                let limit = limits[below(3)];
                below(limit)
            });
            plain.extend((0..literals).map(|_| below(256).to_le_bytes()[0]));
            let distance = (distance + 1).min(plain.len());
            (0..length).for_each(|_| plain.push(plain[plain.len() - distance]));
        }
        plain
    }

    fn decode(packed: &[u8], size: usize, step: usize) -> Option<Vec<u8>> {
        let (mut decoder, mut buffer) = (Decoder::new(packed), vec![0xaa; LEAD + size]);
        for wanted in (0..size).step_by(step) {
            decoder.advance(&mut buffer, wanted)?;
        }
        let written = decoder.advance(&mut buffer, usize::MAX)?;
        Some(buffer[LEAD..][..written].to_vec())
    }

    #[test]
    fn gives_back_what_was_compressed_in_one_step_or_in_many() {
        for plain in (0..150).map(sample) {
            let packed = lz4_flex::block::compress(&plain);
            for step in [usize::MAX, 101] {
                assert_eq!(decode(&packed, plain.len(), step).as_ref(), Some(&plain));
            }
        }
    }

    #[test]
    fn agrees_with_lz4_flex_on_damaged_input() {
        let plain = sample(12);
        let packed = lz4_flex::block::compress(&plain);
        let changed = (0..packed.len()).flat_map(|at| [0, 0x0f, 0xf0, 0xff].map(|byte| (at, byte)));
        let changed = changed.map(|(at, byte)| [&packed[..at], &[byte], &packed[at + 1..]].concat());
        for damaged in changed.chain((1..packed.len()).map(|end| packed[..end].to_vec())) {
            assert_eq!(
                decode(&damaged, plain.len(), usize::MAX),
                lz4_flex::block::decompress(&damaged, plain.len()).ok()
            );
        }
    }
}
