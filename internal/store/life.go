package store

import "time"

// Wanted is the state that the user last asked for.
type Wanted struct {
	// Up holds from `up` until `down`. A sandbox that parks or crashes in between is started again as it was.
	Up      bool   `json:"up"`
	Profile string `json:"profile,omitempty"`
	Flags   []Flag `json:"flags,omitempty"`
}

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
