package msg

import (
	"os/exec"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

func TestEscape(t *testing.T) {
	for in, want := range map[string]string{
		"café/日本 x":      "café/日本 x",
		"a\nb\x1b[2J":    `a\nb\x1b[2J`,
		"\xff\u202e\x7f": `\xff\u202e\x7f`,
	} {
		if got := Escape(in); got != want {
			t.Errorf("Escape(%q) = %q, want %q", in, got, want)
		}
	}
}

func TestQuoteSurvivesAShell(t *testing.T) {
	for _, word := range []string{"", "plain", "*.example.com", "it's $(here)", "~", "a b"} {
		if got, err := exec.Command("sh", "-c", "printf %s "+Quote(word)).Output(); err != nil || string(got) != word {
			t.Errorf("%q came back as %q, %v", word, got, err)
		}
	}
}

func FuzzEscape(f *testing.F) {
	f.Add("a\x1b\xc2\x9b\xe2\x80")
	f.Fuzz(func(t *testing.T, in string) {
		out := Escape(in)
		if !utf8.ValidString(out) || strings.ContainsFunc(out, func(r rune) bool { return !unicode.IsPrint(r) }) || Escape(out) != out {
			t.Fatalf("Escape(%q) = %q", in, out)
		}
	})
}
