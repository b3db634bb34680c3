// Package paste holds the programs with which an agent pastes an image inside a sandbox. They stand in for xclip and
// wl-paste, and ask the host over a socket. The host decides what they get: see package terminal/clipboard.
//
// A request is one line: [ListTypes], [AnyImage] or a media type. The reply is all that follows, and is empty if there
// is no such image. Start reading at [Main].
package paste

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
)

const (
	// Dir holds the programs, which are links to paddock.
	Dir = layout.RunDir + "/paste"
	// Saver is the program that writes the image to the new file that its argument names.
	Saver = Dir + "/" + saverName
	// Socket is where the programs ask the guest for the image.
	Socket = layout.RunDir + "/clipboard"

	// ListTypes asks for the type of the image.
	ListTypes = "TARGETS"
	// AnyImage asks for the image, whatever its type.
	AnyImage = "image"

	xclip, wlPaste, saverName = "xclip", "wl-paste", "paddock-paste"
)

var errNoImage = errors.New("a sandbox gets only an image from the clipboard, once, just after you press Ctrl-V")

// Mounts returns the links that make up Dir.
func Mounts() (links []layout.Mount) {
	for _, name := range []string{xclip, wlPaste, saverName} {
		links = append(links, layout.Mount{Kind: layout.Symlink, Target: Dir + "/" + name, Source: layout.Self})
	}
	return links
}

// Main takes over the process if it was started as one of the programs in Dir. Otherwise it returns at once.
func Main() {
	name := filepath.Base(os.Args[0])
	if name != xclip && name != wlPaste && name != saverName {
		return
	}
	if _, err := os.Lstat(Saver); err != nil {
		return // This is not a sandbox, so the name is the program's own.
	}
	if err := run(name, os.Args[1:]); err != nil {
		fmt.Fprintf(os.Stderr, "paddock: %s: %v\n", name, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func run(name string, args []string) error {
	hasOwnDisplay := os.Getenv("DISPLAY") != "" && name == xclip || os.Getenv("WAYLAND_DISPLAY") != "" && name == wlPaste
	if hasOwnDisplay {
		return execReal(name, args)
	}
	content, err := fetch(requestOf(name, args))
	if err != nil {
		return err
	}
	if name == saverName {
		return os.WriteFile(args[0], content, 0o600)
	}
	_, err = os.Stdout.Write(content)
	return err
}

// requestOf translates a program's arguments. It returns "" unless they ask for an image or for the types.
func requestOf(name string, args []string) string {
	has := func(flags ...string) bool {
		return slices.ContainsFunc(args, func(arg string) bool { return slices.Contains(flags, arg) })
	}
	switch {
	case name == saverName && len(args) == 1:
		return AnyImage
	case name == saverName, name == xclip && !has("-o", "-out"):
		return ""
	case has(ListTypes, "-l", "--list-types"):
		return ListTypes
	}
	for _, arg := range args {
		if kind := strings.TrimPrefix(arg, "--type="); kind == AnyImage || strings.HasPrefix(kind, "image/") {
			return kind
		}
	}
	return ""
}

func fetch(request string) ([]byte, error) {
	if request == "" {
		return nil, errNoImage
	}
	conn, err := net.Dial("unix", Socket)
	if err != nil {
		return nil, errNoImage // The host starts to listen at the first Ctrl-V.
	}
	defer conn.Close()
	if _, err := fmt.Fprintln(conn, request); err != nil {
		return nil, err
	}
	content, err := io.ReadAll(conn)
	if err == nil && len(content) == 0 {
		err = errNoImage
	}
	return content, err
}

// execReal runs the real program, for a display that was started inside the sandbox, as tests do.
func execReal(name string, args []string) error {
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		path, err := exec.LookPath(filepath.Join(dir, name))
		if err == nil && filepath.Clean(dir) != Dir {
			return syscall.Exec(path, append([]string{name}, args...), os.Environ())
		}
	}
	return exec.ErrNotFound
}
