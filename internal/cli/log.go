package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/state/audit"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// followBacklog is how many of the last records -f starts with.
const followBacklog = 20

// A logView is one way to show a log.
type logView struct {
	// name is the sandbox's, if the user gave one.
	name                   string
	follow, denied, verify bool
	asJSON                 *bool
	out                    *bufio.Writer
}

func (a *app) logCommand() *cobra.Command {
	var v logView
	cmd := &cobra.Command{
		Use:   "log [flags] [NAME]",
		Short: "Show what a sandbox ran, reached and was refused",
		Args:  takes(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 1 && v.name != "" {
				return msg.WithHint(errors.New("the sandbox is named twice"), "give NAME or -s NAME")
			} else if len(args) == 1 {
				v.name = args[0]
			}
			if v.verify && (v.follow || v.denied) {
				return msg.WithHint(errors.New("--verify checks the whole log, once"), "leave out -f and --denied")
			}
			box, err := v.find()
			if err != nil {
				return err
			}
			v.out = bufio.NewWriter(cmd.OutOrStdout())
			if v.verify {
				a.status, err = v.check(box)
			} else {
				err = v.show(cmd.Context(), box)
			}
			return cmp.Or(err, v.out.Flush())
		},
	}
	addSandboxName(cmd, &v.name)
	cmd.Flags().BoolVarP(&v.follow, "follow", "f", false, "show the last records, and then each new one")
	cmd.Flags().BoolVar(&v.denied, "denied", false, "show what was refused, by host, and how to allow it")
	cmd.Flags().BoolVar(&v.verify, "verify", false, "check that no line was changed, moved or removed")
	v.asJSON = addJSON(cmd)
	return cmd
}

// find makes no sandbox. A named one needs no workspace, since its log outlives that.
func (v *logView) find() (store.Sandbox, error) {
	p, err := here()
	if err != nil {
		return store.Sandbox{}, err
	}
	var id store.ID
	if v.name != "" {
		id, err = store.ParseID(v.name)
	} else {
		who, whoErr := p.identify("")
		id, err = who.ID, whoErr
	}
	if err != nil {
		return store.Sandbox{}, err
	}
	box, err := p.store.Find(id)
	switch {
	case !errors.Is(err, fs.ErrNotExist):
		return box, err
	case v.name != "":
		return box, msg.WithHint(fmt.Errorf("there is no sandbox %s", id), "check the name, or run paddock log in its project")
	case v.verify:
		return box, msg.WithHint(errors.New("nothing has run here, so there is no log to check"), "change to the project, or name its sandbox")
	}
	notify("nothing has run here yet")
	return box, nil
}

func (v *logView) show(ctx context.Context, box store.Sandbox) error {
	r := audit.NewReader(box.Dir)
	defer r.Close()
	switch {
	case v.denied && (!v.follow || !*v.asJSON):
		denials, err := r.Denials()
		if err == nil {
			err = v.printDenials(denials)
		}
		if err != nil || !v.follow {
			return err
		}
	case !v.follow:
		return r.Each(v.printLine)
	case !v.denied:
		if err := r.SeekLast(followBacklog); err != nil {
			return err
		}
	}
	if err := v.out.Flush(); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	go func() { awaitHangUp(os.Stdout); cancel() }()
	return r.Follow(ctx, func(l audit.Line) error { return cmp.Or(v.printLine(l), v.out.Flush()) })
}

// awaitHangUp returns when nobody reads f any more, which a quiet log would not find out by writing.
func awaitHangUp(f *os.File) {
	for fds := []unix.PollFd{{Fd: int32(f.Fd())}}; fds[0].Revents&(unix.POLLERR|unix.POLLHUP) == 0; time.Sleep(100 * time.Millisecond) {
		_, _ = unix.Poll(fds, 0) // where it fails, the next write ends the program
	}
}

func (v *logView) printLine(l audit.Line) (err error) {
	switch {
	case l.Damaged:
		err = v.out.Flush()
		notify("skipped a line that is no record: paddock log --verify says where")
	case v.denied && l.Verdict != audit.Refused:
	case *v.asJSON:
		// What paddock wrote is escaped already, and stays as it is.
		_, err = io.WriteString(v.out, msg.Escape(string(l.Text))+"\n")
	default:
		line := fmt.Sprintf("%s  %-8s %s", l.Time.Local().Format(time.DateTime), l.Label(), l.Detail())
		_, err = io.WriteString(v.out, strings.TrimRight(line, " ")+"\n")
		if v.denied && len(l.Allow) > 0 {
			v.printAllow(l.Allow)
		}
	}
	return err
}

func (v *logView) printDenials(denials []audit.Denial) error {
	if *v.asJSON {
		return printJSON(v.out, denials)
	}
	if len(denials) == 0 {
		notify("nothing was refused")
	}
	for _, d := range denials {
		times := "once"
		if d.Count > 1 {
			times = fmt.Sprintf("%d times", d.Count)
		}
		fmt.Fprintf(v.out, "%s  %s, last at %s\n  %s\n", msg.Escape(cmp.Or(d.Host, "other hosts")), times, d.Last.Local().Format(time.DateTime),
			msg.Escape(cmp.Or(d.Reason, "only counted, in a flood of refusals")))
		if d.Remedy != "" {
			fmt.Fprintf(v.out, "  %s\n", msg.Escape(d.Remedy))
		}
		for _, rule := range d.Allow {
			v.printAllow(rule)
		}
	}
	return nil
}

func (v *logView) printAllow(rule []string) {
	fmt.Fprint(v.out, "  paddock net allow")
	if v.name != "" {
		fmt.Fprint(v.out, " -s ", msg.Quote(v.name))
	}
	if strings.HasPrefix(rule[0], "-") {
		fmt.Fprint(v.out, " --") // the sandbox chose this name, and it must not pass for a flag
	}
	for _, word := range rule {
		fmt.Fprint(v.out, " ", msg.Quote(word))
	}
	fmt.Fprintln(v.out)
}

func (v *logView) check(box store.Sandbox) (status int, err error) {
	report, err := audit.Verify(box.Dir)
	if err != nil {
		return 0, err
	}
	if !report.Intact {
		status = 1
	}
	if *v.asJSON {
		return status, printJSON(v.out, report)
	}
	for _, fault := range report.Faults {
		fmt.Fprintln(v.out, msg.Escape(fault.String()))
	}
	if report.Intact && report.Records == 0 {
		fmt.Fprintln(v.out, "the log is empty")
	} else if report.Intact {
		fmt.Fprintf(v.out, "intact: records %d to %d; the last has the hash %s\n", report.First, report.Last, report.Hash)
	}
	if report.Unfinished {
		fmt.Fprintln(v.out, "an unfinished line follows, as a crash leaves it; the next write removes it and says so")
	}
	return status, nil
}
