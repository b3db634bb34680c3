// Package screen remembers what a program has drawn, for a terminal that comes later.
package screen

import "github.com/paddock-sandbox/paddock/internal/link"

// Screen follows one terminal's output, which is hostile. It is not safe for concurrent use.
type Screen struct{}

// New returns an empty screen.
func New(link.Size) *Screen { return new(Screen) }

// Write takes the program's output.
func (s *Screen) Write([]byte) {}

// Resize follows the terminal's size.
func (s *Screen) Resize(link.Size) {}

// Redraw returns the output that brings a fresh terminal to the present state.
func (s *Screen) Redraw() []byte { return nil }
