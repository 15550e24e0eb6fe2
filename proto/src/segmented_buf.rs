//! A message in pieces, so that large payloads reach a socket without a copy.

use std::collections::VecDeque;
use std::io::IoSlice;

use bytes::{Buf, Bytes, BytesMut};

/// Below this a copy costs less than a piece of its own.
pub const SHARED_BYTES: usize = 16 << 10;

#[derive(Debug, Default)]
pub struct SegmentedBuf {
    /// None is empty.
    pieces: VecDeque<Bytes>,
    /// What follows the pieces.
    tail: BytesMut,
}

impl SegmentedBuf {
    /// The end, for writing to.
    pub fn tail(&mut self) -> &mut BytesMut {
        &mut self.tail
    }

    /// Adds bytes at the end, and shares them if they are many.
    pub fn attach(&mut self, bytes: Bytes) {
        if bytes.len() < SHARED_BYTES {
            return self.tail.extend_from_slice(&bytes);
        }
        if !self.tail.is_empty() {
            self.pieces.push_back(self.tail.split().freeze());
        }
        self.pieces.push_back(bytes);
    }

    /// As [`attach`](Self::attach). Bytes that are copied need no new reference.
    pub fn attach_ref(&mut self, bytes: &Bytes) {
        if bytes.len() < SHARED_BYTES {
            self.tail.extend_from_slice(bytes)
        } else {
            self.attach(bytes.clone())
        }
    }

    pub fn into_pieces(self) -> impl Iterator<Item = Bytes> {
        self.pieces.into_iter().chain((!self.tail.is_empty()).then(|| self.tail.freeze()))
    }
}

impl From<BytesMut> for SegmentedBuf {
    fn from(tail: BytesMut) -> SegmentedBuf {
        SegmentedBuf { pieces: VecDeque::new(), tail }
    }
}

impl Buf for SegmentedBuf {
    fn remaining(&self) -> usize {
        self.pieces.iter().map(Bytes::len).sum::<usize>() + self.tail.len()
    }

    fn chunk(&self) -> &[u8] {
        self.pieces.front().map_or(&self.tail, |piece| piece)
    }

    fn chunks_vectored<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        let chunks = self.pieces.iter().map(|piece| &piece[..]).chain([&self.tail[..]]);
        let filled = slices.iter_mut().zip(chunks.filter(|chunk| !chunk.is_empty()));
        filled.map(|(slice, chunk)| *slice = IoSlice::new(chunk)).count()
    }

    fn advance(&mut self, mut count: usize) {
        while let Some(piece) = self.pieces.pop_front_if(|piece| piece.len() <= count) {
            count -= piece.len();
        }
        match self.pieces.front_mut() {
            Some(piece) => piece.advance(count),
            None => self.tail.advance(count),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_reads_as_what_was_added_and_shares_the_large_parts() {
        let parts = [3, SHARED_BYTES, 0, SHARED_BYTES + 1, 5, 7].map(|len| Bytes::from(vec![len as u8; len]));
        let (whole, new) = (parts.concat(), || {
            let mut segmented_buf = SegmentedBuf::default();
            parts.iter().for_each(|part| segmented_buf.attach(part.clone()));
            segmented_buf
        });
        let pieces: Vec<_> = new().into_pieces().collect();
        assert_eq!((pieces.concat(), pieces[1].as_ptr()), (whole.clone(), parts[1].as_ptr()));
        for step in [1, 3, SHARED_BYTES + 3, whole.len()] {
            let mut segmented_buf = new();
            for at in (0..whole.len()).step_by(step) {
                let mut slices = [IoSlice::new(&[]); 8];
                let count = segmented_buf.chunks_vectored(&mut slices);
                assert_eq!(slices[..count].iter().map(|slice| slice.len()).sum::<usize>(), whole.len() - at);
                assert_eq!((segmented_buf.chunk()[0], slices[0][0]), (whole[at], whole[at]));
                segmented_buf.advance(step.min(segmented_buf.remaining()));
            }
            assert!(!segmented_buf.has_remaining());
        }
    }
}
