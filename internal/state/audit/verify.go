package audit

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// maxFaults limits the faults in a Report. Verify goes on after the first, so that an old fault cannot hide a new one.
const maxFaults = 10

// A Report is what Verify found.
type Report struct {
	Intact  bool  `json:"intact"`
	Records int64 `json:"records"`
	// First and Last are the sequence numbers of the oldest and the newest record, and Hash is the newest record's
	// hash.
	First int64  `json:"first"`
	Last  int64  `json:"last"`
	Hash  string `json:"hash"`
	// Unfinished is true if the log ends with a partial line, as it can after a crash. That is not a fault.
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

// Verify checks the hash chain in the log of the sandbox in dir.
func Verify(dir string) (Report, error) { return chainIn(dir).verify() }

// A verifier builds a Report as it reads a chain.
type verifier struct {
	chain
	Report
	head  head
	files map[int64]*os.File
	// previous is the position of the line that was read last.
	previous Fault
	// linked is true if the next line must follow from that line. It is false after a gap.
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
	// Rotation removes only the files before this one, so all later files must exist.
	expected := max(1, v.head.file-maxFiles+1)
	if len(numbers) > 0 && (numbers[0] < expected || v.head.file == 0) {
		expected = numbers[0]
	}
	v.linked = expected == 1
	v.previous = Fault{File: c.path(expected)}
	for _, number := range numbers {
		if number != expected {
			v.reportMissing(expected)
		}
		if err := v.checkFile(number); err != nil {
			return Report{}, err
		}
		expected = number + 1
	}
	// A file is created by its first write, so a head with size zero may name a file that does not exist yet.
	if expected < v.head.file || (expected == v.head.file && v.head.size > 0) {
		v.reportMissing(expected)
	} else if v.Last < v.head.seq {
		v.addFault(Fault{File: v.previous.File, Line: v.previous.Line + 1},
			fmt.Sprintf("the end is cut off: the log stops at record %d, and it had %d", v.Last, v.head.seq))
	}
	v.Intact = len(v.Faults) == 0
	return v.Report, nil
}

// snapshot reads the head and opens all files under the lock, and returns their numbers. Writers can continue while the
// files are checked.
func (v *verifier) snapshot() ([]int64, error) {
	lock, err := v.lock(safefs.Shared)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	numbers, err := v.chain.files()
	if err != nil {
		return nil, err
	}
	path := filepath.Join(v.dir, headName)
	headFile, err := openFile(path, os.O_RDONLY)
	if err == nil {
		defer headFile.Close()
		v.head, err = readHead(headFile)
	}
	if err != nil && !errors.Is(err, errNoHead) && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if err != nil && len(numbers) > 0 {
		v.addFault(Fault{File: path}, errNoHead.Error())
	}
	for _, number := range numbers {
		f, err := openFile(v.path(number), os.O_RDONLY)
		if err != nil {
			return nil, err
		}
		v.files[number] = f
	}
	return numbers, nil
}

func (v *verifier) addFault(at Fault, problem string) {
	at.Problem = problem
	if len(v.Faults) < maxFaults && !slices.Contains(v.Faults, at) {
		v.Faults = append(v.Faults, at)
	}
}

func (v *verifier) reportMissing(number int64) {
	v.addFault(Fault{File: v.path(number)}, "this file is missing")
	v.linked = false
}

// checkFile checks that each line of a file follows from the line before it.
func (v *verifier) checkFile(number int64) error {
	const changed = "this line is not as it was written"
	at := Fault{File: v.path(number)}
	lines := scanner{file: v.files[number]}
	for line := range lines.all() {
		at.Line++
		parsed, ok := parseLink(line)
		switch {
		case !ok:
			v.addFault(at, "this line is not a record")
			parsed.Seq = v.Last + 1
		case parsed.Version > version:
			return newerError()
		case !v.linked:
		case parsed.Seq != v.Last+1:
			v.addFault(at, fmt.Sprintf("record %d stands where %d should: lines were removed, added or moved", parsed.Seq, v.Last+1))
		case parsed.Prev != v.Hash && v.Records == 0:
			v.addFault(at, changed)
		case parsed.Prev != v.Hash:
			v.addFault(v.previous, changed)
		}
		v.Records++
		if v.Records == 1 {
			v.First = parsed.Seq
		}
		v.Last = parsed.Seq
		v.Hash = hashOf(line)
		v.previous = at
		v.linked = ok
		if ok && parsed.Seq == v.head.seq && v.Hash != v.head.hash {
			v.addFault(at, changed)
		}
	}
	v.Unfinished = lines.unfinished
	if v.Unfinished && number < v.head.file {
		at.Line++
		v.addFault(at, "this line is cut short")
	}
	return lines.err
}
