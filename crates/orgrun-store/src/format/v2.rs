//! Format 2: every event in a frame with its kind and its length, in bincode.
//!
//! The payload of a frame is the event's format 1 encoding if it has one. Otherwise it is the
//! event's JSON with sorted keys and no white space, which names its fields and so can gain more.

use orgrun_core::{Event, Json};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::frozen::Frozen;
use super::{DecodeError, binary, v1};

const FORMAT_1_PAYLOAD: u8 = 1;
const JSON_PAYLOAD: u8 = 2;

#[derive(Serialize, Deserialize)]
pub(super) struct Frame {
    kind: String,
    encoding: u8,
    payload: ByteBuf,
}

impl Frame {
    pub fn encode(event: &Event) -> Self {
        let mut format_1_payload = Vec::new();
        let (encoding, payload) = match v1::Event::try_encode(event, &mut format_1_payload) {
            true => (FORMAT_1_PAYLOAD, format_1_payload),
            false => {
                let value = serde_json::to_value(event).expect("an event has only string keys");
                (JSON_PAYLOAD, Json::from(value).as_str().into())
            }
        };
        Self { kind: event.kind().into(), encoding, payload: payload.into() }
    }

    pub fn decode(self) -> Result<Event, DecodeError> {
        let Self { kind, encoding, payload } = self;
        let create_unknown_error = |what| Err(DecodeError::Unknown(what));
        if !Event::KINDS.contains(&kind.as_str()) {
            return create_unknown_error(format!("the event kind {kind:?}"));
        }
        let event: Event = match encoding {
            FORMAT_1_PAYLOAD => binary::decode_exact::<v1::Event>(&payload)
                .ok_or(DecodeError::Malformed)?
                .into_domain(),
            JSON_PAYLOAD => match serde_json::from_slice(&payload) {
                Ok(event) => event,
                Err(error) if error.is_data() => {
                    return create_unknown_error(format!("a key or value in `{kind}` ({error})"));
                }
                Err(_) => return Err(DecodeError::Malformed),
            },
            _ => return create_unknown_error(format!("the payload encoding {encoding}")),
        };
        (event.kind() == kind).then_some(event).ok_or(DecodeError::Malformed)
    }
}
