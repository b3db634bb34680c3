// Package journal changes the user's files so that each change can be shown and taken back. It keeps what it replaces.
//
// The journal of a workspace is a sequence of segments, each a directory. A checkpoint names the first segment after it.
// A [Writer] adds to the newest segment; start there. [Read] sums up several segments, and [Undo] reverts the result.
package journal

import (
	"crypto/sha256"
	"encoding/hex"
	"io"

	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// These are the files in a segment. Package git keeps its own files beside them.
const (
	// logFile has one record on each line, in JSON. Fields are only ever added.
	logFile = "files.log"
	// keptDir has the versions that were replaced or removed.
	keptDir = "kept"
	// landedFile has the small versions that landed, one after the other, for a diff after the user has changed them again.
	landedFile = "landed"
	// sizeFile has a line for each Writer, with the bytes that it added.
	sizeFile = "size"
)

const (
	// MaxBulk bounds what one Writer keeps in a segment of dependency and build directories. All else is kept at any size.
	MaxBulk = 2 << 30
	// maxLanded bounds a segment's landedFile.
	maxLanded = 256 << 20
	// maxHashed is the size past which a file is known by its inode, size and time alone.
	maxHashed = 64 << 20
)

// A record is one change to one path. It is written before the change is made.
type record struct {
	Path store.Path `json:"path"`
	Old  Version    `json:"old,omitzero"`
	New  Version    `json:"new,omitzero"`
	// Bulk is the dependency or build directory that holds the path, if any.
	Bulk store.Path `json:"bulk,omitempty"`
	// Secret says that the sandbox never saw the content, so no diff may show it.
	Secret bool `json:"secret,omitempty"`
	// Again says that the previous record for this path, in this segment, put Old there. Old was then not kept, because an
	// undo goes back to the version before both.
	Again bool `json:"again,omitempty"`
	// unconfirmed says that a crash may have kept the change from being made.
	unconfirmed bool
}

// doneMark ends a record's line once the change is made.
const doneMark = " "

// needsDoneMark reports whether the record needs a doneMark. If the old version is kept, that file shows whether the
// change was made.
func (r record) needsDoneMark() bool { return r.Old.Kept == "" }

// A Version is one state of a path. The zero Version says that nothing was there.
type Version struct {
	// Mode has the type and the permissions, as stat(2) gives them.
	Mode  uint32     `json:"mode"`
	Size  int64      `json:"size,omitempty"`
	Mtime int64      `json:"mtime,omitempty"`
	Inode uint64     `json:"inode,omitempty"`
	Link  store.Path `json:"link,omitempty"`
	// Sum is the SHA-256 of a regular file, if it is known.
	Sum string `json:"sum,omitempty"`
	// Kept is the path of a file with the content, relative to the directory that holds the segments.
	Kept string `json:"kept,omitempty"`
	// Landed is the offset of the content in the segment's landedFile, plus one. It is 0 if the content is not there.
	Landed int64 `json:"landed,omitempty"`

	// segment is the directory of the record.
	segment string
}

// Info returns the version's mode, size and time.
func (v Version) Info() safefs.Info { return safefs.Info{Mode: v.Mode, Size: v.Size, Mtime: v.Mtime} }

// Target returns the target of a link.
func (v Version) Target() string { return string(v.Link) }

func versionOf(info safefs.Info) Version {
	if !info.IsRegular() {
		return Version{Mode: info.Mode}
	}
	return Version{Mode: info.Mode, Size: info.Size, Mtime: info.Mtime, Inode: info.Inode}
}

// sumOf returns the SHA-256 of content, or "" if content is too large or cannot be read.
func sumOf(content *safefs.Content) string {
	if content.Size > maxHashed {
		return ""
	}
	hash := sha256.New()
	if _, err := io.Copy(hash, content.Reader()); err != nil {
		return ""
	}
	return hex.EncodeToString(hash.Sum(nil))
}
