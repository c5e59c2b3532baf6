//! Compares the reader of device bitcode with the recorded output of llvm-nm.

use std::collections::BTreeSet;
use std::fs;

use nvar_formats::FileKind;
use nvar_formats::bitcode::{Bitcode, Global, GlobalKind, Strength};
use nvar_formats::hip::OffloadImage;

use crate::support::{fixture, testdata};

/// Returns llvm-nm's type letter, or `None` for a global that llvm-nm does not list.
fn letter(global: &Global) -> Option<char> {
    let is_data = matches!(global.kind, GlobalKind::Variable { .. });
    Some(match (global.strength, global.is_defined) {
        (Strength::Unlisted, _) => return None,
        (Strength::Weak, true) => 'W',
        (Strength::Weak, false) => 'w',
        (_, false) => 'U',
        (Strength::Strong, true) if is_data => 'D',
        (Strength::Strong, true) => 'T',
        (Strength::Local, true) if is_data => 'd',
        (Strength::Local, true) => 't',
    })
}

fn first_piece(object: &str) -> Vec<u8> {
    OffloadImage::all_of(&fixture(object)).unwrap()[0].code.to_vec()
}

#[test]
fn the_symbols_of_every_fixture_are_those_of_llvm_nm() {
    let mut lines = BTreeSet::new();
    for directory in ["hip", "hip-clang", "hip-new", "clang-cuda"] {
        for entry in fs::read_dir(testdata("fixtures").join(directory)).unwrap() {
            let object = format!("{directory}/{}", entry.unwrap().file_name().display());
            for piece in OffloadImage::all_of(&fixture(&object)).unwrap() {
                let Some(target) = piece.target.filter(|_| FileKind::of(&piece.code) == FileKind::Bitcode) else {
                    continue;
                };
                for global in Bitcode::parse(&piece.code).unwrap().globals {
                    assert!(!global.is_unread, "{object}: {}", global.name);
                    lines.extend(letter(&global).map(|letter| format!("{object} {target} {letter} {}", global.name)));
                }
            }
        }
    }
    let recorded = String::from_utf8(fixture("bitcode-symbols.txt")).unwrap();
    assert_eq!(lines, recorded.lines().map(str::to_owned).collect());
}

#[test]
fn each_function_refers_to_the_symbols_that_its_source_uses() {
    for driver in ["hip", "hip-clang", "hip-new"] {
        let code = Bitcode::parse(&first_piece(&format!("{driver}/probe_debug.o"))).unwrap();
        let uses = |name: &str| {
            let user = code.globals.iter().find(|global| global.name == name).unwrap();
            let used = user.uses.iter().map(|&used| &code.globals[used]).filter(|used| letter(used).is_some());
            Vec::from_iter(BTreeSet::from_iter(used.map(|used| used.name.to_string())))
        };
        assert_eq!(uses("_Z4bendf"), ["_Z8field_atf", "offset"], "{driver}");
        assert_eq!(uses("_Z6unusedf"), ["_Z7retiredf"], "{driver}");
        assert_eq!(uses("_Z5probePf"), ["_Z4bendf", "_Z4hookf", "_ZL4clipf"], "{driver}");
    }
}

#[test]
fn damaged_bitcode_never_panics() {
    for object in ["hip/gate_firm.o", "hip-clang/gate_folded.o"] {
        let code = first_piece(object);
        assert!(Bitcode::with_bodies(&code).is_ok());
        for length in (0..code.len() - 4).step_by(13) {
            assert!(Bitcode::with_bodies(&code[..length]).is_err(), "{object} cut to {length}");
        }
        let is_refused = |&position: &usize| {
            let mut damaged = code.clone();
            damaged[position] ^= 1 << (position % 8);
            Bitcode::with_bodies(&damaged).is_err()
        };
        assert!((0..code.len()).step_by(3).filter(is_refused).count() > 0);
    }
}

#[test]
fn bitcode_concatenated_by_ld_r_is_diagnosed() {
    let joined = [first_piece("hip-clang/switch.o"), first_piece("hip-clang/gate_firm.o")].concat();
    assert!(Bitcode::parse(&joined).is_err_and(|error| error.to_string().contains("`ld -r` has joined")));
}
