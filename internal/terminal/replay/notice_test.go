package replay

import (
	"strings"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
)

func TestNoticeGoesOnlyOnBlanks(t *testing.T) {
	const full = "xxxxxxxxxx"
	for output, want := range map[string]string{
		"":                                 "",
		"a\r\n":                            "\x1b[6G",
		"\r\nab\r\n" + full[1:]:            "",
		"\x1b[?25l\r\nab\r\n" + full[1:]:   "\x1b[1A\x1b[6G",
		"\r\n\r\n\x1b[A" + full + "\r":     "\x1b[1B\x1b[6G",
		"\r\n日本語":                          "",
		"\r\n\x1b[7m" + "         \r":      "",
		"\r\n\x1b7":                        "",
		"\r\n\x1b[H":                       "",
		"\x1b[2J\x1b[3H" + full + "\x1b[H": "\x1b[2;6H",
		"\x1b[?1049h\x1b[H":                "\x1b[3;6H",
		"\x1b[?1049h\x1b[3H" + full + "\x1b[H\x1b[T": "\x1b[3;6H",
	} {
		s := New(protocol.Size{Rows: 3, Cols: 10})
		following := s.NewNotice("note")
		s.Write([]byte(output))
		following.Follow([]byte(output))
		for _, n := range []*Notice{following, s.NewNotice("note")} {
			got, _, _ := strings.Cut(strings.TrimPrefix(string(n.Draw()), "\x1b7\x1b[m\x1b(B\x0f"), "\x1b[7m")
			if got != want {
				t.Errorf("after %q the notice is at %q, want %q", output, got, want)
			}
		}
	}
}

func TestErasingANoticeRestoresTheColour(t *testing.T) {
	s := New(protocol.Size{Rows: 3, Cols: 10})
	s.Write([]byte("\x1b[?1049h\x1b[3H\x1b[38;5;7;48;2;1;2;3m         \x1b[H"))
	n := s.NewNotice("much too long", "note")
	if drawn, erased := string(n.Draw()), string(n.Erase()); !strings.Contains(drawn, "note") || !strings.Contains(erased, "\x1b[48;2;1;2;3m    \x1b[m") {
		t.Errorf("the notice is drawn by %q and erased by %q", drawn, erased)
	}
}

func FuzzNotice(f *testing.F) {
	f.Add([]byte("a\x1b[2;3r\x1b[9L\x1b[9M日\x1b7\x1b[48;5m\x1b8\x1b[J\x1bM\x1b[99X"), uint8(3), uint8(9))
	f.Fuzz(func(t *testing.T, output []byte, rows, columns uint8) {
		s := New(protocol.Size{Rows: uint16(rows), Cols: uint16(columns)})
		s.Write(output)
		n := s.NewNotice("note")
		if drawn, erased := n.Draw(), n.Erase(); (drawn == nil) != (erased == nil) {
			t.Errorf("the notice is drawn by %q and erased by %q", drawn, erased)
		}
	})
}
