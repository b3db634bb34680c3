package config

import (
	"testing"
)

func TestParseSize(t *testing.T) {
	for text, want := range map[string]int64{
		"2GiB": 2 << 30, "2G": 2 << 30, "512m": 512 << 20, "1.5Gi": 3 << 29, "2GB": 2e9, "64kb": 64e3,
		"": 0, "512": 0, "G": 0, "-1G": 0, "0M": 0, "1e3M": 0, "2 G": 0, "2X": 0, "2Gig": 0, "9999999999T": 0,
	} {
		if got, err := parseSize(text); got != want || (err == nil) != (want != 0) {
			t.Errorf("%q gives %d, %v, want %d", text, got, err, want)
		}
	}
}

func FuzzParseSizeAndForward(f *testing.F) {
	f.Add("1.5GiB")
	f.Add("8080:80")
	f.Fuzz(func(t *testing.T, text string) {
		if size, err := parseSize(text); err == nil && size < 1 {
			t.Fatalf("%q gives the size %d", text, size)
		}
		if forward, err := ParseForward(text); err == nil && (forward.Host == 0 || forward.Guest == 0) {
			t.Fatalf("%q gives %+v", text, forward)
		}
	})
}
