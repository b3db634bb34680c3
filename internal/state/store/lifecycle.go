package store

import (
	"path/filepath"
	"time"
)

// Wanted is the state that the user last asked for.
type Wanted struct {
	// Up is true from `paddock up` until `paddock down`. If the sandbox stops when idle or crashes in between, it is
	// started again with the same profile and flags.
	Up      bool   `json:"up"`
	Profile string `json:"profile,omitempty"`
	Flags   []Flag `json:"flags,omitempty"`
	// Asleep is set from the time of a snapshot until the next start, or until `paddock down`.
	Asleep *SnapshotInfo `json:"asleep,omitempty"`
}

// SnapshotInfo describes how a sandbox was running when its snapshot was taken.
type SnapshotInfo struct {
	// Protocol is the version that the guest in the snapshot speaks.
	Protocol int       `json:"protocol"`
	Profile  string    `json:"profile,omitempty"`
	Flags    []Flag    `json:"flags,omitempty"`
	Sessions []Session `json:"sessions,omitempty"`
}

// A Session is an agent or a shell in a snapshot.
type Session struct {
	ID int `json:"id"`
	// Key is the number by which the guest knows the session.
	Key   int       `json:"key"`
	Title string    `json:"title"`
	Agent string    `json:"agent,omitempty"`
	Since time.Time `json:"since"`
	Rows  uint16    `json:"rows"`
	Cols  uint16    `json:"cols"`
	// Timeout is the time that the session has left, if it has a limit.
	Timeout time.Duration `json:"timeout,omitempty"`
	// Secrets holds the names of the secrets that the session was started with.
	Secrets []string `json:"secrets,omitempty"`
}

// SnapshotDir returns the directory for the parts of a snapshot that are not in the record.
func (b Sandbox) SnapshotDir() string { return filepath.Join(b.Dir, "snapshot") }

// A Flag is a flag that configures a sandbox, with the directory in which it was given.
type Flag struct {
	Name  string `json:"name"`
	Value string `json:"value,omitempty"`
	Dir   Path   `json:"dir"`
}

// Observed is the state that the supervisor last recorded. It is accurate only while that process holds the sandbox's
// lock.
type Observed struct {
	Running bool      `json:"running"`
	Since   time.Time `json:"since"`
	// Reason says why the sandbox stopped, if the user did not stop it.
	Reason string `json:"reason,omitempty"`
	// Wall is the wall in use, once the sandbox has started.
	Wall string `json:"wall,omitempty"`
	// PID and Birth identify the supervisor, even if a later process reuses its PID.
	PID   int    `json:"pid,omitempty"`
	Birth string `json:"birth,omitempty"`
}
