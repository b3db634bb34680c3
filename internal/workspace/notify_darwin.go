package workspace

import (
	"errors"
	"io/fs"
	"os"
	"syscall"
	"time"
)

// There is no notifier here, so the watcher polls.
type notifier struct{ file *os.File }

func newNotifier() (*notifier, error)    { return nil, errors.ErrUnsupported }
func (*notifier) watch(string) error     { return errors.ErrUnsupported }
func (*notifier) read() ([]event, error) { return nil, errors.ErrUnsupported }
func (*notifier) silent() bool           { return false }
func (*notifier) interrupt()             {}

func changeTime(info fs.FileInfo) time.Time {
	if st, ok := info.Sys().(*syscall.Stat_t); ok {
		return time.Unix(st.Ctimespec.Unix())
	}
	return time.Now()
}
