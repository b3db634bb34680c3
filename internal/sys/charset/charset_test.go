package charset

import (
	"io"
	"strings"
	"testing"
)

func TestEveryWayOfSavingGivesTheSameText(t *testing.T) {
	for _, saved := range []string{"aé", "\xef\xbb\xbfaé", "\xff\xfea\x00\xe9\x00", "\xfe\xff\x00a\x00\xe9"} {
		streamed, err := io.ReadAll(NewReader(strings.NewReader(saved)))
		if got := Decode([]byte(saved)); got != "aé" || string(streamed) != got || err != nil {
			t.Errorf("%q gives %q, and as a stream %q, %v", saved, got, streamed, err)
		}
	}
}
