package filter

import (
	"bytes"
	"slices"
)

// tmux and screen pass the content of a device control string on to their own terminal. The filter unwraps that content,
// filters it like any other output, and wraps what is left again.

const (
	tmuxPrefix = "tmux;"
	// maxDepth limits the wrappers around a sequence.
	maxDepth = 3
	// maxScreenString is how much screen takes in one wrapper.
	maxScreenString = 760
)

// isPassthrough reports whether the pending string is a wrapper. One for screen has no prefix: it starts with an ESC, or
// continues the content of the one before.
func (f *Filter) isPassthrough() bool {
	if f.pending[1] != 'P' {
		return false
	}
	content := f.pending[2:]
	continues := f.screen != nil && f.screen.state == inString && f.screen.pending[1] == ']'
	return continues || len(content) == 0 || content[0] == escape || content[0] == bell || bytes.HasPrefix(content, []byte(tmuxPrefix))
}

// passThrough appends what is allowed of a wrapper's content.
func (f *Filter) passThrough(out, content []byte) []byte {
	if f.inScreen || f.depth == maxDepth {
		return out
	}
	if f.tmux == nil {
		f.tmux = &Filter{MayWriteClipboard: f.MayWriteClipboard, depth: f.depth + 1}
		f.screen = &Filter{MayWriteClipboard: f.MayWriteClipboard, depth: f.depth + 1, inScreen: true}
	}
	content, forTmux := bytes.CutPrefix(content, []byte(tmuxPrefix))
	if !forTmux {
		return f.screen.Append(out, content)
	}
	allowed := f.tmux.Append(nil, content)
	if len(allowed) == 0 {
		return out
	}
	out = append(out, "\x1bP"+tmuxPrefix...)
	out = append(out, bytes.ReplaceAll(allowed, []byte{escape}, []byte{escape, escape})...)
	return append(out, stringEnd...)
}

// appendForScreen appends an operating system command, which lacks its terminator, in screen's wrappers. Only a write to
// the clipboard may take several. Its text is base64, so no piece of it means anything on its own.
func appendForScreen(out, command []byte) []byte {
	if len(command) >= maxScreenString && !bytes.HasPrefix(command, []byte("\x1b]52;")) {
		return out
	}
	for piece := range slices.Chunk(append(command, bell), maxScreenString) {
		out = append(append(append(out, "\x1bP"...), piece...), stringEnd...)
	}
	return out
}
