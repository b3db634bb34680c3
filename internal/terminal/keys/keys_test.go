package keys

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"time"
)

// presses scans input in chunks of the given size, and returns the keys. It leaves out Escape, which a chunk that ends
// in the middle of a sequence can look like.
func presses(input string, size int) (pressed []Key) {
	var s Scanner
	for chunk := range slices.Chunk([]byte(input), size) {
		for _, e := range s.Scan(chunk, 0) {
			if e.Kind == Press && e.Key != Escape {
				pressed = append(pressed, e.Key)
			}
		}
	}
	return pressed
}

func TestKeysInEachEncoding(t *testing.T) {
	for want, encodings := range map[Key]string{
		Menu:   "\x1e \x1b[54;5u \x1b[54:94;6u \x1b[94;197:1u \x1b[27;6;94~ \x1b[27;5;54~ \x1b\x1e",
		Detach: "\x1c \x1b[92;5u \x1b[92;69:1u \x1b[27;5;92~",
		Paste:  "\x16 \x1b[118;5u \x1b[1084::118;5u \x1b[27;5;118~",
		Up:     "\x1b[A \x1bOA \x1b[1;1:2A",
		"a":    "a \x1b[97u \x1b[97;129u",
		"":     "\x1ba \x1b[118;7u \x1b[15~",
	} {
		for input := range strings.SplitSeq(encodings, " ") {
			for _, size := range []int{1, 100} {
				if got := presses(input, size); !slices.Equal(got, []Key{want}) {
					t.Errorf("%q in chunks of %d gives %q, want %q", input, size, got, want)
				}
			}
		}
	}
}

func TestRepliesAndPastesAreNoKeys(t *testing.T) {
	for _, input := range []string{
		"\x1b[0n", "\x1b[3;4R", "\x1b[?62;4c", "\x1b[?1u", "\x1b[?2026;2$y", "\x1b[I", "\x1b[8;24;80t", "\x1b[?1;0;256S", "\x1b/Z",
		"\x1b]11;rgb:aaaa/aaaa/aaaa\a", "\x1b]lay\x1b\\", "\x1bP>|ay\x1b\\", "\x1b_Gi=1;ay\x1b\\", "\x1bP0$r\aay\x1b\\",
		"\x1b[Maay", "\x1b[Ma\u00e9y", "\x1b[<35;1;1M", "\x1b[118;5:3u", "\x1b[" + strings.Repeat("1", 200) + "u",
		"\x1b[Maa\u00e9", "\x1b[MC\x00a", "\x1b[MC\x16a", "\x1b[57443;3u",
		"\x1b[200~a\x1e\x1c\x16\x1b\x1b[20y\x1b\x1b[201~",
	} {
		for size := 1; size <= len(input); size++ {
			if got := presses(input+"z", size); !slices.Equal(got, []Key{"z"}) {
				t.Errorf("%q and z, in chunks of %d, give %q", input, size, got)
			}
		}
	}
}

func TestAPauseEndsASequence(t *testing.T) {
	var s Scanner
	if got := s.Scan([]byte("\x1b"), 0); len(got) != 1 || got[0].Key != Escape {
		t.Errorf("Escape gives %v", got)
	}
	if got := s.Scan([]byte("P"), time.Second); len(got) != 1 || got[0].Key != "P" {
		t.Errorf("a later P gives %v", got)
	}
}

func TestNoPauseEndsAReplyAfterAFlood(t *testing.T) {
	const reply = "\x1b]11;ay\x1b\\"
	for cut := 1; cut < len(reply); cut++ {
		var s Scanner
		s.Scan([]byte(strings.Repeat(reply, floodSize)), 0)
		s.Scan([]byte(reply[:cut]), 0)
		got := s.Scan([]byte(reply[cut:]), time.Minute)
		if slices.ContainsFunc(got, func(e Event) bool { return e.Kind == Press }) {
			t.Errorf("the rest of the reply gives %v", got)
		}
	}
}

func TestOnlyAButtonClicks(t *testing.T) {
	for code, want := range map[string]Kind{"<0": Click, "<18": Click, "<35": Other, "<64": Other, ">4": Other, "0": Other} {
		if got := new(Scanner).Scan([]byte("\x1b["+code+";1;1m"), 0); got[0].Kind != want {
			t.Errorf("%s gives %v, want %v", code, got[0].Kind, want)
		}
	}
}

func FuzzScan(f *testing.F) {
	f.Add([]byte("a\x1b[200~b\x1b[201~\x1b[54;5u\x1b]1;x\a\x1b[1"), uint8(2))
	f.Fuzz(func(t *testing.T, input []byte, size uint8) {
		var s Scanner
		var events []Event
		for chunk := range slices.Chunk(input, int(size)+1) {
			events = append(events, s.Scan(chunk, 0)...)
		}
		var raw []byte
		// The last key ends any sequence that is held back.
		input = append(slices.Clip(input), '\r')
		for _, e := range append(events, s.Scan([]byte("\r"), 0)...) {
			raw = append(raw, e.Raw...)
		}
		if !bytes.Equal(raw, input) {
			t.Errorf("the events hold %q", raw)
		}
		if split, whole := presses(string(input), int(size)+1), presses(string(input), len(input)+1); !slices.Equal(split, whole) {
			t.Errorf("the keys are %q in chunks, and %q at once", split, whole)
		}
	})
}
