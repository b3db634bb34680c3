package replay

import (
	"bytes"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
)

func window() protocol.Size { return protocol.Size{Rows: 2, Cols: 10} }

func TestRedraw(t *testing.T) {
	const opening, wrap = "\n\n\x1b[H\x1b[J", "\x1b[?7h"
	for output, want := range map[string]string{
		"a\x1b[1;31mé\r\n\x1b[2A":                                   "a\x1b[1;31mé\r\n\x1b[2A" + wrap,
		"a\a\x05\x1b[6n\x1b[c\x1b[>q\x1b[?u\x1b[18t\x1bZ\x1b[?1$pb": "ab" + wrap,
		"a\x1b]52;c;eA==\ab\x1bP+q544e\x1b\\c\u009b\x1b[3J":         "abc" + wrap,
		"a\x1b[?1049hgone\x1b[?1049lb":                              "ab" + wrap,
		"gone\x1b[?2004h\x1bca":                                     "a" + wrap,
		"a\x1b[>1u\x1b[?1049h\x1b[>3u\x1b[=8;2ub":                   "a\x1b[>1u\x1b[?1049h\x1b[H\x1b[Jb\x1b[>11u" + wrap,
		"\x1b[?1002;1006;2004;2026h\x1b[?25l\x1b[>4;2m":             wrap + "\x1b[>4;2m\x1b[?25l\x1b[?1002h\x1b[?1006h\x1b[?2004h",
		"a\x1b[3": "a" + wrap + "\x1b[3",
	} {
		s := New(window())
		s.Write([]byte(output))
		if got := string(s.Redraw()); got != opening+want || !s.Exact(window()) {
			t.Errorf("after %q, the redraw is %q, want %q", output, got, opening+want)
		}
	}
}

func TestAFloodIsBounded(t *testing.T) {
	for _, flood := range []string{"x", "line\r\n", "\x1b[31m", "\x1b[>1u", "\x1b]0;title", "1;"} {
		s := New(window())
		s.Write([]byte("\x1b[?2004h\x1b["))
		piece := bytes.Repeat([]byte(flood), maxReplay/len(flood)/3)
		for range 4 {
			s.Write(piece)
		}
		s.Write([]byte("\x1b[mlast"))
		redraw := string(s.Redraw())
		if len(redraw) > maxReplay+1024 || !strings.Contains(redraw, "last") || !strings.Contains(redraw, "\x1b[?2004h") {
			t.Errorf("after a flood of %q, the redraw has %d bytes, and ends in %q", flood, len(redraw), redraw[max(len(redraw)-40, 0):])
		}
	}
}

func TestExact(t *testing.T) {
	s := New(window())
	if s.Exact(protocol.Size{Rows: 2, Cols: 11}) {
		t.Error("it is exact at another size")
	}
	if s.Write(bytes.Repeat([]byte("x"), maxReplay+1)); s.Exact(window()) {
		t.Error("it is exact without its beginning")
	}
	if s.Write([]byte("\x1b[?1049h")); !s.Exact(window()) {
		t.Error("a new screen is not exact")
	}
}

func FuzzRedraw(f *testing.F) {
	f.Add([]byte("a\x1b[>1u\x1b[?1049h\x1b[6n\x1b]52;c;eA==\a\x1b[31mé\x9b\x1b[?7l\x1b(0\x1b[2 q"), uint8(9))
	harmless := regexp.MustCompile("\x1b([78DEM=]|[()][0B]|\\[[0-9:;]*[@-MPSTXZ`abdefmrsu]|\\[(4|\\?\\d+)[hl]|\\[[>=]\\d+u|\\[>4;\\d+m|\\[\\d+ q)")
	controls := regexp.MustCompile(`[\x00-\x07\x10-\x1f\x7f-\x9f]`)
	f.Fuzz(func(t *testing.T, output []byte, cut uint8) {
		output = append(bytes.Clone(output), 0x18) // ends an unfinished sequence
		whole, split := New(window()), New(window())
		whole.Write(output)
		at := min(int(cut), len(output))
		split.Write(output[:at])
		split.Write(output[at:])
		redraw := whole.Redraw()
		if other := split.Redraw(); !bytes.Equal(redraw, other) {
			t.Fatalf("whole gives %q, split %q", redraw, other)
		}
		if rest := harmless.ReplaceAll(redraw, nil); controls.Match(rest) || !utf8.Valid(rest) {
			t.Fatalf("the redraw %q does more than draw", redraw)
		}
		var later Modes
		later.Write(redraw)
		whole.modes.set(synchronised, false)
		if got, want := later.Undo(), whole.modes.Undo(); !bytes.Equal(got, want) {
			t.Fatalf("the redraw leaves %q to undo, and the output %q", got, want)
		}
	})
}
