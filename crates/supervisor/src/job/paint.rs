//! Writes a screen with sequences that every terminal knows. The emulator's own dump needs rarer ones.

use std::fmt::Write;

use avt::{Cell, Color, Pen, Screen};

/// All its rows, from the cursor on. It ends on the last one.
pub fn rows(screen: Screen<'_>, out: &mut String) {
    let mut pen = Pen::default();
    for (index, row) in screen.all_rows().enumerate() {
        if index > 0 {
            // Some terminals fill a new row with the pen's background.
            change(&mut pen, &Pen::default(), out);
            out.push_str("\r\n");
        }
        let is_seen = |cell: &Cell| cell.char() != ' ' || !cell.pen().is_default();
        let length = row.cells().iter().rposition(is_seen).map_or(0, |last| last + 1);
        for cell in row.cells()[..length].iter().filter(|cell| cell.width() > 0) {
            change(&mut pen, cell.pen(), out);
            out.push(cell.char());
        }
    }
    change(&mut pen, &Pen::default(), out);
}

fn change(pen: &mut Pen, to: &Pen, out: &mut String) {
    if std::mem::replace(pen, *to) == *to {
        return;
    }
    out.push_str("\x1b[0");
    let styles = [
        (to.is_bold(), ";1"),
        (to.is_faint(), ";2"),
        (to.is_italic(), ";3"),
        (to.is_underline(), ";4"),
        (to.is_inverse(), ";7"),
        (to.is_strikethrough(), ";9"),
    ];
    out.extend(styles.into_iter().filter_map(|(is_on, code)| is_on.then_some(code)));
    for (base, colour) in [(30, to.foreground()), (40, to.background())] {
        let _ = match colour {
            None => Ok(()),
            Some(Color::Indexed(basic @ ..8)) => write!(out, ";{}", base + basic),
            Some(Color::Indexed(bright @ 8..16)) => write!(out, ";{}", base + 60 + bright - 8),
            Some(Color::Indexed(index)) => write!(out, ";{};5;{index}", base + 8),
            Some(Color::RGB(it)) => write!(out, ";{};2;{};{};{}", base + 8, it.r, it.g, it.b),
        };
    }
    out.push('m');
}
