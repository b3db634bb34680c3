package clipboard

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/paddock-sandbox/paddock/internal/guest/paste"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

const image = "\x89PNG\r\n\x1a\nimage"

func TestAnOfferIsGoodOnceAndBriefly(t *testing.T) {
	var s Server
	reads := 0
	read := func() []byte { reads++; return []byte(image) }
	want := func(request, reply string) {
		t.Helper()
		if got := string(s.answer(request)); got != reply {
			t.Errorf("%s gets %q, want %q", request, got, reply)
		}
	}
	want(png, "")
	s.Offer(read, time.Now().Add(-time.Second))
	want(png, "")
	s.Offer(read, time.Now().Add(time.Hour))
	want(paste.ListTypes, png+"\n")
	want("text/plain", "")
	want(png, image)
	want(png, "")
	if reads != 1 {
		t.Errorf("the clipboard was read %d times", reads)
	}
}

func TestReadTakesOnlyAnImage(t *testing.T) {
	const printImage = `printf '\211PNG\r\n\032\nimage'`
	for script, want := range map[string]string{
		printImage:        image,
		"echo a password": "",
		printImage + "; head -c 34000000 /dev/zero": "",
	} {
		dir := t.TempDir()
		for _, name := range []string{"wl-paste", "pngpaste", "osascript"} {
			if err := os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\n"+script), 0o755); err != nil {
				t.Fatal(err)
			}
		}
		h := host.Host{Environ: []string{"PATH=" + dir + ":/usr/bin:/bin", "WAYLAND_DISPLAY=none"}}
		if got := Read(t.Context(), h); string(got) != want {
			t.Errorf("%s gives %d bytes, want %q", script, len(got), want)
		}
	}
}

func FuzzDecodeAppleScript(f *testing.F) {
	if got := string(decodeAppleScript([]byte("«data PNGf89504E47»\n"))); got != image[:4] {
		f.Errorf("got %q", got)
	}
	f.Add([]byte("«data PNGf00»"))
	f.Fuzz(func(t *testing.T, printed []byte) {
		if got := decodeAppleScript(printed); len(got) > len(printed)/2 {
			t.Errorf("got %q", got)
		}
	})
}
