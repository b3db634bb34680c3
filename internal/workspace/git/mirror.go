package git

import (
	"context"
	"errors"
	"io/fs"

	"github.com/paddock-sandbox/paddock/internal/host"
	"github.com/paddock-sandbox/paddock/internal/layout"
)

// A Mirror keeps the user's git directories and the sandbox's copies of them in step.
type Mirror struct{ opts Options }

// OpenMirror reads the state of a Mirror. It writes nothing.
func OpenMirror(opts Options) (*Mirror, error) { return &Mirror{opts}, nil }

func (m *Mirror) Close() error                               { return nil }
func (m *Mirror) Found(path string)                          {}
func (m *Mirror) Owns(path string) bool                      { return false }
func (m *Mirror) Touch(key string)                           {}
func (m *Mirror) Dirty() bool                                { return false }
func (m *Mirror) Sync(context.Context, Pass) (Result, error) { return Result{}, errors.ErrUnsupported }
func (m *Mirror) Lend() []layout.Mount                       { return nil }
func (m *Mirror) Committed(string, []byte) ([]byte, bool)    { return nil, false }
func (m *Mirror) TracksBelow(dir string) bool                { return false }
func (m *Mirror) UserHad(string, fs.FileMode, []byte) bool   { return false }
func (m *Mirror) Protected() Protected                       { return Protected{} }
func (m *Mirror) Beside() []string                           { return nil }
func (m *Mirror) Pending() []RefChange                       { return nil }
func (m *Mirror) Drop(context.Context) error                 { return errors.ErrUnsupported }

// A History is the net of what landed in the user's repositories over some checkpoints.
type History struct{}

// ReadHistory reads the undo logs in segments, which are given oldest first.
func ReadHistory(h host.Host, root string, segments []string) (*History, error) {
	return &History{}, nil
}

func (h *History) Refs() []RefChange                            { return nil }
func (h *History) State() []string                              { return nil }
func (h *History) Undo(context.Context, string) ([]Left, error) { return nil, errors.ErrUnsupported }
