package replay

import "testing"

func TestUndoResetsOnlyWhatIsLeftSwitched(t *testing.T) {
	for output, want := range map[string]string{
		"plain \x1b[31mred\x1b[0m":         "",
		"\x1b[?1049h\x1b[?1049l":           "",
		"\x1b[?1049h\x1b[?25l":             "\x1b[?25h\x1b[?1049l\x1b[m",
		"\x1b[?1000;1006h\x1b[?1000l":      "\x1b[?1006l\x1b[m",
		"\x1b[>1u\x1b[>1u\x1b[>3u\x1b[<u":  "\x1b[<2u\x1b[m",
		"\x1b[>4;2m\x1b=":                  "\x1b[>4m\x1b>\x1b[m",
		"\x1b[?2004h\x1bc":                 "",
		"\x1b[?20\x1b[?2004h and \x1b[?10": "\x1b[?2004l\x1b[m",
	} {
		var m Modes
		m.Write([]byte(output))
		if got := string(m.Undo()); got != want {
			t.Errorf("after %q, undo gives %q, want %q", output, got, want)
		}
	}
}

func FuzzModes(f *testing.F) {
	f.Add([]byte("\x1b[?1049h\x1b[>1u\x1b[>4;2m\x1b="), uint8(3))
	f.Fuzz(func(t *testing.T, output []byte, cut uint8) {
		var whole, split, undone Modes
		whole.Write(output)
		at := min(int(cut), len(output))
		split.Write(output[:at])
		split.Write(output[at:])
		if len(whole.parser.pending) > maxSequence {
			t.Fatalf("%d bytes are pending", len(whole.parser.pending))
		}
		undo := whole.Undo()
		if other := split.Undo(); string(other) != string(undo) {
			t.Fatalf("whole gives %q, split %q", undo, other)
		}
		undone.Write(output)
		undone.Write(undo)
		if left := undone.Undo(); left != nil {
			t.Fatalf("after %q, %q is still to undo", undo, left)
		}
	})
}
