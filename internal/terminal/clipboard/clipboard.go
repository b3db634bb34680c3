// Package clipboard hands the image on the user's clipboard to a sandbox, once for each press of the paste key. [Read]
// gets the image on the host, and a [Server] answers the programs of package guest/paste.
package clipboard

import (
	"context"
	"encoding/hex"
	"io"
	"net/http"
	"runtime"
	"strings"
	"time"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

const (
	maxImageSize = 32 << 20
	// ReadTimeout limits a Read, because the program that owns the clipboard may never answer.
	ReadTimeout = 5 * time.Second

	png, jpeg = "image/png", "image/jpeg"
)

// Read returns the image on the clipboard. It returns nil if there is anything else, or an image that is too large.
func Read(ctx context.Context, h host.Host) []byte {
	ctx, cancel := context.WithTimeout(ctx, ReadTimeout)
	defer cancel()
	for _, argv := range readers(h, runtime.GOOS) {
		content := output(ctx, h, argv)
		if argv[0] == "osascript" {
			content = decodeAppleScript(content)
		}
		// Some programs answer with their text, whatever type is asked for.
		if typeOf(content) != "" && len(content) <= maxImageSize {
			return content
		}
	}
	return nil
}

// readers returns the commands that may print the clipboard's image.
func readers(h host.Host, system string) (commands [][]string) {
	if system == "darwin" {
		return [][]string{{"pngpaste", "-"}, {"osascript", "-e", "the clipboard as «class PNGf»"}}
	}
	for _, kind := range []string{png, jpeg} {
		if h.Getenv("WAYLAND_DISPLAY") != "" {
			commands = append(commands, []string{"wl-paste", "--no-newline", "--type", kind})
		}
		if h.Getenv("DISPLAY") != "" {
			commands = append(commands, []string{"xclip", "-selection", "clipboard", "-t", kind, "-o"})
		}
	}
	return commands
}

// output returns what a command prints, or nil if it fails or prints more than an image in hexadecimal takes.
func output(ctx context.Context, h host.Host, argv []string) []byte {
	const limit = 2*maxImageSize + 64
	cmd, err := h.Command(ctx, argv[0], argv[1:]...)
	if err != nil {
		return nil
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil || cmd.Start() != nil {
		return nil
	}
	defer context.AfterFunc(ctx, func() { stdout.Close() })()
	content, err := io.ReadAll(io.LimitReader(stdout, limit))
	stdout.Close()
	if cmd.Wait() != nil || err != nil || len(content) == limit {
		return nil
	}
	return content
}

// decodeAppleScript returns the bytes of a PNG as osascript prints it, or nil.
func decodeAppleScript(printed []byte) []byte {
	digits := strings.TrimSuffix(strings.TrimPrefix(strings.TrimSpace(string(printed)), "«data PNGf"), "»")
	content, err := hex.DecodeString(digits)
	if err != nil {
		return nil
	}
	return content
}

// typeOf returns the media type of an image, or "" for other content.
func typeOf(content []byte) string {
	if kind := http.DetectContentType(content); kind == png || kind == jpeg {
		return kind
	}
	return ""
}
