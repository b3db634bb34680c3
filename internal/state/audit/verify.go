package audit

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// maxFaults bounds the faults that are listed. There can be several, so that an old one hides no new one.
const maxFaults = 10

// A Report is what Verify found.
type Report struct {
	Intact  bool  `json:"intact"`
	Records int64 `json:"records"`
	// First and Last are the numbers of the oldest and the newest record, and Hash is that of the newest.
	First int64  `json:"first"`
	Last  int64  `json:"last"`
	Hash  string `json:"hash"`
	// Unfinished says that part of a line follows, as a crash leaves it. That is no fault.
	Unfinished bool    `json:"unfinished"`
	Faults     []Fault `json:"faults"`
}

// A Fault is a place where the chain is broken. Line is 0 where the whole file is at fault.
type Fault struct {
	File    string `json:"file"`
	Line    int    `json:"line"`
	Problem string `json:"problem"`
}

func (f Fault) String() string {
	if f.Line == 0 {
		return f.File + ": " + f.Problem
	}
	return fmt.Sprintf("%s:%d: %s", f.File, f.Line, f.Problem)
}

// Verify checks the chain of the sandbox that is kept in dir.
func Verify(dir string) (Report, error) { return chainIn(dir).verify() }

type verifier struct {
	chain
	Report
	head  head
	files map[int64]*os.File
	// before is the place of the last line, and linked says that the next one must follow from it.
	before Fault
	linked bool
}

func (c chain) verify() (Report, error) {
	v := verifier{chain: c, Report: Report{Hash: noHash, Faults: []Fault{}}, files: map[int64]*os.File{}}
	defer func() {
		for _, f := range v.files {
			f.Close()
		}
	}()
	numbers, err := v.snapshot()
	if err != nil {
		return Report{}, err
	}
	// Rotation has removed the files before this one, and no other.
	expected := max(1, v.head.file-maxFiles+1)
	if len(numbers) > 0 && (numbers[0] < expected || v.head.file == 0) {
		expected = numbers[0]
	}
	v.linked, v.before = expected == 1, Fault{File: c.path(expected)}
	for _, number := range numbers {
		if number != expected {
			v.missing(expected)
		}
		if err := v.check(number); err != nil {
			return Report{}, err
		}
		expected = number + 1
	}
	// A file is made by its first write, so the head may name one that is yet to come.
	if expected < v.head.file || expected == v.head.file && v.head.size > 0 {
		v.missing(expected)
	} else if v.Last < v.head.seq {
		v.fault(Fault{File: v.before.File, Line: v.before.Line + 1},
			fmt.Sprintf("the end is cut off: the log stops at record %d, and it had %d", v.Last, v.head.seq))
	}
	v.Intact = len(v.Faults) == 0
	return v.Report, nil
}

// snapshot reads the head and opens the files at one moment, and then lets the writers go on.
func (v *verifier) snapshot() ([]int64, error) {
	lock, err := v.lock(unix.LOCK_SH)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer lock.Close()
	numbers, err := v.chain.files()
	if err != nil {
		return nil, err
	}
	path := filepath.Join(v.dir, headFile)
	note, err := open(path, os.O_RDONLY)
	if err == nil {
		defer note.Close()
		v.head, err = readHead(note)
	}
	if err != nil && !errors.Is(err, errNoHead) && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	} else if err != nil && len(numbers) > 0 {
		v.fault(Fault{File: path}, errNoHead.Error())
	}
	for _, number := range numbers {
		f, err := open(v.path(number), os.O_RDONLY)
		if err != nil {
			return nil, err
		}
		v.files[number] = f
	}
	return numbers, nil
}

func (v *verifier) fault(at Fault, problem string) {
	at.Problem = problem
	if len(v.Faults) < maxFaults && !slices.Contains(v.Faults, at) {
		v.Faults = append(v.Faults, at)
	}
}

func (v *verifier) missing(number int64) {
	v.fault(Fault{File: v.path(number)}, "this file is missing")
	v.linked = false
}

func (v *verifier) check(number int64) error {
	const changed = "this line is not as it was written"
	at, lines := Fault{File: v.path(number)}, scanner{file: v.files[number]}
	for line := range lines.all() {
		at.Line++
		l, ok := parseLink(line)
		switch {
		case !ok:
			v.fault(at, "this line is not a record")
			l.Seq = v.Last + 1
		case l.Version > version:
			return newer()
		case !v.linked:
		case l.Seq != v.Last+1:
			v.fault(at, fmt.Sprintf("record %d stands where %d should: lines were removed, added or moved", l.Seq, v.Last+1))
		case l.Prev != v.Hash && v.Records == 0:
			v.fault(at, changed)
		case l.Prev != v.Hash:
			v.fault(v.before, changed)
		}
		if v.Records++; v.Records == 1 {
			v.First = l.Seq
		}
		v.Last, v.Hash, v.before, v.linked = l.Seq, hashOf(line), at, ok
		if ok && l.Seq == v.head.seq && v.Hash != v.head.hash {
			v.fault(at, changed)
		}
	}
	if v.Unfinished = lines.unfinished; v.Unfinished && number < v.head.file {
		at.Line++
		v.fault(at, "this line is cut short")
	}
	return lines.err
}
