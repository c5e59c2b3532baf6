//! Reads as much of an LLVM module's types and attributes as is needed to decode calls.

use hashbrown::HashMap;

use super::stream::{Block, damaged, index};
use crate::Result;

enum Type {
    Void,
    /// A label or metadata. Such an argument is passed like a value, but is numbered separately.
    NoValue,
    /// A function type: the result type, then the parameter types.
    Function(Vec<u64>),
    Other,
}

/// The module's type table.
#[derive(Default)]
pub(super) struct Types(Vec<Type>);

/// A function type, with the type number of each parameter.
pub(super) struct Signature<'a> {
    pub(super) has_result: bool,
    pub(super) parameters: &'a [u64],
}

impl Types {
    pub(super) fn read(mut block: Block) -> Result<Self> {
        const COUNT: u64 = 1;
        const NAME: u64 = 19;
        let mut types = Vec::new();
        while let Some(code) = block.next_record()? {
            types.push(match code {
                COUNT | NAME => continue,
                2 => Type::Void,
                5 | 16 => Type::NoValue,
                21 => Type::Function(block.fields.iter().skip(1).copied().collect()),
                _ => Type::Other,
            });
        }
        Ok(Self(types))
    }

    pub(super) fn signature(&self, number: u64) -> Result<Signature<'_>> {
        match self.0.get(index(number)) {
            Some(Type::Function(types)) if let [result, parameters @ ..] = &types[..] => {
                Ok(Signature { has_result: !matches!(self.0.get(index(*result)), Some(Type::Void)), parameters })
            }
            _ => Err(damaged("has a function whose type is not a function type")),
        }
    }

    pub(super) fn is_of_values(&self, number: u64) -> bool {
        !matches!(self.0.get(index(number)), Some(Type::NoValue))
    }
}

/// The function attributes that nvar uses.
#[derive(Clone, Copy, Default)]
pub(super) struct FunctionAttributes {
    pub(super) will_return: bool,
    pub(super) is_unoptimised: bool,
}

/// The module's attribute tables. A function refers to an attribute list, and a list refers to attribute groups.
#[derive(Default)]
pub(super) struct Attributes {
    lists: Vec<Option<u64>>,
    groups: HashMap<u64, FunctionAttributes>,
}

impl Attributes {
    pub(super) fn read_lists(&mut self, mut block: Block) -> Result<()> {
        while block.next_record()?.is_some() {
            // The group of the function itself comes before those of its result and parameters.
            self.lists.push(block.fields.first().copied());
        }
        Ok(())
    }

    /// Reads the attribute groups. A record has the group's number, the parameter that it applies to, and the
    /// attributes. Attributes without a value come first, each preceded by a 0.
    pub(super) fn read_groups(&mut self, mut block: Block) -> Result<()> {
        const FOR_FUNCTION: u64 = u32::MAX as u64;
        const OPTNONE: u64 = 37;
        const WILLRETURN: u64 = 61;
        while block.next_record()?.is_some() {
            if let [number, FOR_FUNCTION, attributes @ ..] = &block.fields[..] {
                let plain = attributes.as_chunks::<2>().0.iter().take_while(|[form, _]| *form == 0);
                let has = |wanted| plain.clone().any(|&[_, kind]| kind == wanted);
                self.groups
                    .insert(*number, FunctionAttributes { will_return: has(WILLRETURN), is_unoptimised: has(OPTNONE) });
            }
        }
        Ok(())
    }

    /// Returns the function attributes of a list. Lists are numbered from 1, and 0 means no attributes.
    pub(super) fn of_function(&self, list: u64) -> FunctionAttributes {
        let group = list.checked_sub(1).and_then(|list| self.lists.get(index(list))).copied().flatten();
        group.and_then(|group| self.groups.get(&group)).copied().unwrap_or_default()
    }
}
