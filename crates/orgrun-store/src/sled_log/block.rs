//! Packs records into blocks and unpacks them. In a block, each record is prefixed by its length.

use orgrun_core::Seq;

use super::database::MAX_VALUE_BYTES;
use super::frame::{BlockPart, Change, FrameHeader, RunHead};
use crate::record;

/// The maximum size of a length prefix in a block that has several records.
const MAX_PREFIX_BYTES: usize = 3;

/// Returns the changes that store `records` as one append that ends at `head.seq`.
pub fn encode_append(
    head: &RunHead,
    records: Vec<Vec<u8>>,
) -> impl Iterator<Item = Change> + use<> {
    let RunHead { run_number, generation, seq: end_seq, listing, .. } = *head;
    let mut last_seq = end_seq - records.len() as Seq;
    let mut records = records.into_iter().peekable();
    let encode_next_block = move || {
        let mut block = Vec::with_capacity(records.peek()?.len() + MAX_PREFIX_BYTES);
        let mut record_count = 0;
        while let Some(record) = records.next_if(|next| {
            record_count == 0 || block.len() + MAX_PREFIX_BYTES + next.len() <= MAX_VALUE_BYTES
        }) {
            record::encode_value(&record.len(), &mut block);
            block.extend(record);
            record_count += 1;
        }
        last_seq += Seq::from(record_count);
        let part_count = block.len().div_ceil(MAX_VALUE_BYTES) as u32;
        Some((0..part_count).map(move |index| {
            let part = BlockPart {
                run_number,
                generation,
                last_seq,
                record_count,
                index,
                part_count,
                listing,
                ends_append: last_seq == end_seq && index + 1 == part_count,
            };
            let rest = &block[index as usize * MAX_VALUE_BYTES..];
            FrameHeader::Part(part).to_change(&rest[..rest.len().min(MAX_VALUE_BYTES)])
        }))
    };
    std::iter::from_fn(encode_next_block).flatten()
}

/// Reassembles a run's records from its block parts, which must arrive in key order.
pub struct RecordAssembler {
    /// The sequence number of the last record produced.
    pub seq: Seq,
    block: Vec<u8>,
    /// The `last_seq` and `index` of the next part, while a block is incomplete.
    expected_part: Option<(Seq, u32)>,
}

impl RecordAssembler {
    /// Produces the records that follow the sequence number `after`.
    pub fn new(after: Seq) -> Self {
        Self { seq: after, block: Vec::new(), expected_part: None }
    }

    /// Appends the records that `part` completes to `records`. Returns `None` if an earlier part is
    /// missing or the block is malformed.
    pub fn push_part(
        &mut self,
        part: BlockPart,
        payload: &[u8],
        records: &mut Vec<Vec<u8>>,
    ) -> Option<()> {
        let expected_part = self.expected_part.take().unwrap_or((part.last_seq, 0));
        if expected_part != (part.last_seq, part.index)
            || !(part.get_previous_seq()..part.last_seq).contains(&self.seq)
        {
            return None;
        }
        self.block.extend(payload);
        if part.index + 1 < part.part_count {
            self.expected_part = Some((part.last_seq, part.index + 1));
            return Some(());
        }
        let mut rest = &self.block[..];
        for seq in part.get_previous_seq() + 1..=part.last_seq {
            let (length, remaining) = record::decode_value(rest)?;
            let (record, remaining) = remaining.split_at_checked(length)?;
            if seq > self.seq {
                records.push(record.to_vec());
                self.seq = seq;
            }
            rest = remaining;
        }
        self.block.clear();
        Some(())
    }
}
