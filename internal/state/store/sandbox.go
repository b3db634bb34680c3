package store

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/paddock-sandbox/paddock/internal/config/modfile"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

const (
	recordFile  = "record.json"
	maxNameStem = 32
	// HomeName is the name of the private home in a sandbox's directory.
	HomeName = "home"
	// StandInPrefix starts every stand-in.
	StandInPrefix = "paddock-stand-in-"
	// DefaultNamespace holds the sandboxes that name no other.
	DefaultNamespace = "default"
)

// ID names a sandbox.
type ID struct {
	Namespace, Name string
}

// ParseID reads NAME or NAMESPACE/NAME.
func ParseID(s string) (ID, error) {
	id := ID{DefaultNamespace, s}
	if namespace, name, ok := strings.Cut(s, "/"); ok {
		id = ID{namespace, name}
	}
	if err := modfile.CheckName(id.Namespace); err != nil {
		return ID{}, err
	}
	return id, modfile.CheckName(id.Name)
}

func (id ID) String() string {
	return strings.TrimPrefix(id.Namespace+"/"+id.Name, DefaultNamespace+"/")
}

// Sandbox is the lasting part of a sandbox.
type Sandbox struct {
	ID ID
	// Dir is where it is kept.
	Dir string
	// Record is as it was when the sandbox was opened.
	Record Record
}

// Record is what is known of a sandbox. It never holds a secret's value.
type Record struct {
	Workspace Path      `json:"workspace"`
	Created   time.Time `json:"created"`
	// Seed is random. The stand-ins derive from it, and so tell nothing about any secret's value.
	Seed string `json:"seed"`
	// Primary marks the workspace's own sandbox, which is used when none is named.
	Primary bool `json:"primary,omitempty"`
	// Rules holds the edits of `paddock net`.
	Rules []modfile.Entry `json:"rules,omitempty"`
	// Forwards holds those of `paddock forward`: each HOST:GUEST, auto or no-auto.
	Forwards []string `json:"forwards,omitempty"`

	Wanted   Wanted   `json:"wanted,omitzero"`
	Observed Observed `json:"observed,omitzero"`
	// SetUp lists the `on create` commands that have succeeded.
	SetUp []string `json:"set_up,omitempty"`
	// LastAgent is the agent that was started last.
	LastAgent string `json:"last_agent,omitempty"`
	// Images lists those that it has started on. They stay in the cache as long as it lasts.
	Images []Pin `json:"images,omitempty"`
	// Ticket is set for a sandbox that `paddock work` made.
	Ticket *Ticket `json:"ticket,omitempty"`
}

func records() format[Record] { return format[Record]{} }

// NameFor returns the name that a directory's own sandbox has unless its paddock.mod gives one.
func NameFor(workspace string) string {
	words := strings.FieldsFunc(strings.ToLower(filepath.Base(workspace)), func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < '0' || r > '9')
	})
	stem := strings.Join(words, "-")
	sum := sha256.Sum256([]byte(workspace))
	return strings.TrimPrefix(stem[:min(len(stem), maxNameStem)]+"-"+hex.EncodeToString(sum[:4]), "-")
}

// IsMadeName reports whether NameFor could have returned name.
func IsMadeName(name string) bool {
	digits, err := hex.DecodeString(name[strings.LastIndexByte(name, '-')+1:])
	return err == nil && len(digits) == 4
}

// Find opens a sandbox. It fails with fs.ErrNotExist if there is none; ID and Dir are set even so.
func (s Store) Find(id ID) (box Sandbox, err error) {
	box = Sandbox{ID: id, Dir: filepath.Join(s.State, "sandboxes", id.Namespace, id.Name)}
	if box.Record, err = records().read(box.path()); err == nil && (box.Record.Seed == "" || box.Record.Workspace == "" || box.Record.Ticket != nil && len(box.Record.Ticket.Repos) == 0) {
		err = msg.WithHint(fmt.Errorf("%s is damaged: fields are missing", box.path()), "remove that file; the sandbox's home stays")
	}
	return box, err
}

// Sandbox opens a sandbox of the workspace, and makes it on first use.
func (s Store) Sandbox(id ID, workspace string, primary bool) (Sandbox, error) {
	return s.open(id, workspace, primary, nil)
}

// TicketSandbox is Sandbox for a ticket. One that exists keeps the ticket that it has.
func (s Store) TicketSandbox(id ID, t *Ticket) (Sandbox, error) {
	return s.open(id, t.Workspace(), false, t)
}

func (s Store) open(id ID, workspace string, primary bool, t *Ticket) (Sandbox, error) {
	box, err := s.Find(id)
	if errors.Is(err, fs.ErrNotExist) {
		err = records().update(box.path(), func(r *Record, exists bool) error {
			if !exists { // another start may have been quicker
				*r = Record{Workspace: Path(workspace), Created: time.Now().UTC().Truncate(time.Second), Seed: rand.Text(), Primary: primary, Ticket: t}
			}
			box.Record = *r
			return nil
		})
		_ = os.WriteFile(filepath.Join(box.Dir, runsFile), nil, 0o600) // ahead of need: a full disk must not stop a Claim
	}
	if err != nil {
		return Sandbox{}, err
	}
	if string(box.Record.Workspace) != workspace {
		return Sandbox{}, msg.WithHint(fmt.Errorf("the sandbox %s belongs to %s", id, box.Record.Workspace), "choose another name with -s")
	}
	if err := os.MkdirAll(box.Home(), 0o700); err != nil {
		return Sandbox{}, msg.WithHint(fmt.Errorf("making the sandbox's home: %w", err), homeHint)
	}
	return box, s.bringBack(box)
}

// Sandboxes returns every sandbox that can be opened, and an error for each that cannot.
func (s Store) Sandboxes() (boxes []Sandbox, errs []error) {
	dirs, err := fs.Glob(os.DirFS(filepath.Join(s.State, "sandboxes")), "*/*")
	if err != nil {
		return nil, []error{err}
	}
	for _, dir := range dirs {
		id, err := ParseID(dir)
		if err != nil {
			continue
		}
		if box, err := s.Find(id); err == nil {
			boxes = append(boxes, box)
		} else if !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
	}
	return boxes, errs
}

// Update changes the record as it is on disk now.
func (b *Sandbox) Update(change func(*Record) error) error {
	return records().update(b.path(), func(r *Record, exists bool) error {
		if !exists {
			return b.removed()
		}
		err := change(r)
		if err == nil {
			b.Record = *r
		}
		return err
	})
}

// Repositories is where all the sandboxes of the store note which commits came from them.
func (b Sandbox) Repositories() string { return filepath.Join(b.Dir, "../../../repositories") }

func (b Sandbox) path() string { return filepath.Join(b.Dir, recordFile) }

// Home is the sandbox's private home. The sandbox can write it, so all in it is hostile.
func (b Sandbox) Home() string { return filepath.Join(b.Dir, HomeName) }

// StandIn returns what the variable of a secret holds inside.
func (b Sandbox) StandIn(name string) string {
	mac := hmac.New(sha256.New, []byte(b.Record.Seed))
	mac.Write([]byte(name))
	return StandInPrefix + hex.EncodeToString(mac.Sum(nil)[:16])
}
