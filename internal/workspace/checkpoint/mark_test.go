package checkpoint

import (
	"fmt"
	"os"
	"testing"
	"time"
)

func TestMarksArePrunedOldestFirst(t *testing.T) {
	f := newFixture(t, `true`)
	age := func(id int) {
		r := must(f.readRecord(id))
		r.Time = r.Time.Add(-maxMarkAge - time.Hour)
		f.equal(fmt.Sprint(f.writeRecord(r)), "<nil>")
	}
	mark := func(kept int64) *Recorder {
		r := f.Recorder("")
		c := must(r.Mark(t.Context(), "before x"))
		if kept > 0 {
			f.equal(fmt.Sprint(os.WriteFile(f.segmentDir(c.ID)+"/size", fmt.Appendln(nil, kept), 0o600)), "<nil>")
		}
		return r
	}
	left := func() string {
		f.equal(fmt.Sprint(f.pruneMarks()), "<nil>")
		return fmt.Sprint(must(numbersIn(f.dir+"/records")), must(numbersIn(f.dir+"/"+journalDir)))
	}
	mark(1).Close()
	running := mark(1)
	mark(1).Close()
	f.equal(left(), "[1 2 3] [1 2 3]")
	age(1)
	age(2)
	f.equal(left(), "[2 3] [2 3]")
	running.Close()
	// The newest run that changed anything stays at any size and age, also once a run that changed nothing has followed.
	mark(2 * maxKeptSize).Close()
	mark(0).Close()
	age(3)
	age(4)
	f.equal(left(), "[4 5] [4 5]")
}
