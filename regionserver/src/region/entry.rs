//! Reads a log entry, and refuses one that this release would misread.
//!
//! Protobuf skips an unknown field and takes an unknown kind for the first one. A replica that applied what is left
//! would differ from the others for good. The feature level keeps such entries out of the log; this is the backstop.

use crate::wire::Command;
use bytes::Bytes;
use prost::Message;
use rangebase_proto::{Write, comparison, condition, edit, level, write};

impl Command {
    /// The error says what is unknown about it.
    pub fn decode_known(payload: Bytes) -> Result<Self, String> {
        let length = payload.len();
        let command = Self::decode(payload).map_err(|error| format!("cannot be decoded: {error}"))?;
        if command.level() > level::SUPPORTED {
            Err(format!("needs feature level {}, and this release supports {}", command.level(), level::SUPPORTED))
        } else if command.encoded_len() != length {
            Err("has a field that this release does not know".to_owned())
        } else if !command.writes.iter().all(is_known) {
            Err("has a kind of write that this release does not know".to_owned())
        } else {
            Ok(command)
        }
    }
}

fn is_known(write: &Write) -> bool {
    let Some(write::Kind::Mutation(mutation)) = &write.kind else { return write.kind.is_some() };
    let is_known_operator = |op| comparison::Op::try_from(op).is_ok();
    let has_known_operators = mutation.tests().all(|(test, _)| match &test.kind {
        Some(condition::Kind::Column(check)) => {
            check.comparison.iter().all(|comparison| is_known_operator(comparison.op))
        }
        Some(condition::Kind::Number(check)) => is_known_operator(check.op),
        _ => true,
    });
    has_known_operators && mutation.possible_edits().all(|edit| edit::Kind::try_from(edit.kind).is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;
    use rangebase_proto::{Edit, Mutation};

    fn with_edit(kind: i32) -> Command {
        let mutation = Mutation { edits: vec![Edit { kind, ..Edit::default() }], ..Mutation::default() };
        let writes = vec![Write { kind: Some(write::Kind::Mutation(mutation)), ..Write::default() }];
        Command { writes, ..Command::default() }
    }

    #[test]
    fn an_unknown_level_admin_command_or_edit_is_refused() {
        let known = with_edit(edit::Kind::Append.into());
        assert_eq!(Command::decode_known(known.encode_to_vec().into()), Ok(known.clone()));
        let later_level = Command { level: Some(level::SUPPORTED + 1), ..known.clone() }.encode_to_vec();
        let later_admin = [known.encode_to_vec(), b"\xa2\x06\x00".to_vec()].concat();
        for payload in [later_level, later_admin, with_edit(99).encode_to_vec()] {
            assert!(Command::decode_known(payload.into()).is_err());
        }
    }
}
