package store

import (
	"path/filepath"
	"time"
)

// Wanted is the state that the user last asked for.
type Wanted struct {
	// Up holds from `up` until `down`. A sandbox that parks or crashes in between is started again as it was.
	Up      bool   `json:"up"`
	Profile string `json:"profile,omitempty"`
	Flags   []Flag `json:"flags,omitempty"`
	// Asleep holds from a snapshot until the next start, or until `down`.
	Asleep *Asleep `json:"asleep,omitempty"`
}

// Asleep is how a sandbox ran when its snapshot was taken.
type Asleep struct {
	// Protocol is the version that the guest in the snapshot speaks.
	Protocol int       `json:"protocol"`
	Profile  string    `json:"profile,omitempty"`
	Flags    []Flag    `json:"flags,omitempty"`
	Sessions []Session `json:"sessions,omitempty"`
}

// A Session is an agent or a shell in a snapshot.
type Session struct {
	ID int `json:"id"`
	// Key is what the guest knows it by.
	Key   int       `json:"key"`
	Title string    `json:"title"`
	Agent string    `json:"agent,omitempty"`
	Since time.Time `json:"since"`
	Rows  uint16    `json:"rows"`
	Cols  uint16    `json:"cols"`
	// Timeout is the time that it has left, if that is limited.
	Timeout time.Duration `json:"timeout,omitempty"`
	// Secrets has the names of those that it was started with.
	Secrets []string `json:"secrets,omitempty"`
}

// Snapshot is the directory for all that the record does not hold of one.
func (b Sandbox) Snapshot() string { return filepath.Join(b.Dir, "snapshot") }

// A Flag is a flag that shapes a sandbox, with the directory in which it was given.
type Flag struct {
	Name  string `json:"name"`
	Value string `json:"value,omitempty"`
	Dir   Path   `json:"dir"`
}

// Observed is what the supervisor last wrote of itself. It is true only while that process holds the sandbox's lock.
type Observed struct {
	Running bool      `json:"running"`
	Since   time.Time `json:"since"`
	// Reason says why it stopped by itself.
	Reason string `json:"reason,omitempty"`
	// Wall is the one that the sandbox is behind, once it has started.
	Wall string `json:"wall,omitempty"`
	// PID and Birth tell the supervisor from any later process with its id.
	PID   int    `json:"pid,omitempty"`
	Birth string `json:"birth,omitempty"`
}
