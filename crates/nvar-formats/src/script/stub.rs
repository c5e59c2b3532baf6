//! A linker script that only names other inputs, as `libc.so` does.

use bstr::{BStr, ByteSlice};

use super::tokens::Tokens;
use crate::{Error, Result};

const OTHER_COMMANDS: &str = "\
    ASSERT ENTRY EXTERN FORCE_COMMON_ALLOCATION FORCE_GROUP_ALLOCATION INCLUDE INHIBIT_COMMON_ALLOCATION INSERT MEMORY \
    PHDRS SECTIONS VERSION";

/// An `INPUT(...)` or `GROUP(...)` command of a linker script.
pub struct StubCommand<'text> {
    pub is_group: bool,
    pub inputs: Vec<ScriptInput<'text>>,
}

/// One input of an `INPUT` or `GROUP` command.
pub struct ScriptInput<'text> {
    /// A path, or `-lNAME`.
    pub name: &'text BStr,
    pub is_as_needed: bool,
}

/// Parses a linker script that only names other inputs. `Error::Damaged` means that the text is not a linker script at
/// all.
pub fn parse_stub(text: &[u8]) -> Result<Vec<StubCommand<'_>>> {
    let mut tokens = Tokens::new(text, b"(){},;");
    let mut commands = Vec::new();
    while let Some(word) = tokens.next() {
        match word {
            b";" => {}
            b"INPUT" | b"GROUP" => {
                commands.push(StubCommand { is_group: word == b"GROUP", inputs: list(&mut tokens)? })
            }
            b"OUTPUT_FORMAT" | b"OUTPUT_ARCH" => drop(list(&mut tokens)?),
            _ if may_start_command(word, tokens.next()) => {
                return Err(Error::unsupported(format!("a linker script with {}", word.as_bstr())));
            }
            _ => return Err(Error::damaged("not an object, an archive, a shared library or a linker script")),
        }
    }
    Ok(commands)
}

fn may_start_command(word: &[u8], next: Option<&[u8]>) -> bool {
    let assigns = [Some(word), next].iter().flatten().any(|token| token.contains(&b'='));
    let is_call = next == Some(b"(") && word.iter().all(|&byte| byte.is_ascii_uppercase() || byte == b'_');
    // GNU ld skips a byte order mark, and the other linkers do not.
    word.starts_with("\u{feff}".as_bytes())
        || word.is_ascii()
            && (assigns || is_call || OTHER_COMMANDS.split(' ').any(|command| command.as_bytes() == word))
}

fn list<'text>(tokens: &mut Tokens<'text>) -> Result<Vec<ScriptInput<'text>>> {
    tokens.expect("(")?;
    let mut inputs = Vec::new();
    let mut depth = 0;
    loop {
        match tokens.required()? {
            b")" if depth == 0 => return Ok(inputs),
            b")" => depth -= 1,
            b"AS_NEEDED" => {
                tokens.expect("(")?;
                depth += 1;
            }
            b"," => {
                return Err(Error::unsupported("a linker script with commas, which each linker reads in its own way"));
            }
            token => inputs.push(ScriptInput { name: tokens.word(token)?, is_as_needed: depth > 0 }),
        }
    }
}
