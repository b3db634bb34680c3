package files

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"syscall"

	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// Main takes over the process if it was started for an operation, and otherwise returns at once.
func Main() {
	if len(os.Args) < 2 || os.Args[1] != verb {
		return
	}
	if err := serve(os.Args[2:], os.Stdin, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// serve fails only where its reply cannot say what went wrong.
func serve(args []string, stdin io.Reader, stdout io.Writer) error {
	if len(args) != 4 {
		return errors.New(verb + " is started only by paddock")
	}
	first, _ := strconv.ParseInt(args[2], 10, 64)
	second, _ := strconv.ParseInt(args[3], 10, 64)
	h, content, err := perform(operation(args[0]), args[1], first, second, stdin)
	if err != nil {
		h = header{Error: err.Error()}
		for name, errno := range errnos() {
			if errors.Is(err, errno) {
				h.Errno = name
			}
		}
	}
	if err := json.NewEncoder(stdout).Encode(h); err != nil || content == nil {
		return err
	}
	_, err = io.Copy(stdout, content)
	return err
}

// perform leaves a file open for the end of the process to close.
func perform(op operation, path string, first, second int64, stdin io.Reader) (h header, content io.Reader, err error) {
	switch op {
	case opStat, opLstat:
		stat := map[operation]func(string) (fs.FileInfo, error){opStat: os.Stat, opLstat: os.Lstat}[op]
		i, err := stat(path)
		if err != nil {
			return h, nil, err
		}
		return header{Info: infoOf(i)}, nil, nil
	case opRead:
		file, i, err := open(path, os.O_RDONLY, 0)
		if err != nil {
			return h, nil, err
		} else if !i.IsDir() {
			content = io.NewSectionReader(file, first, second)
		}
		return header{Info: infoOf(i)}, content, nil
	case opList:
		h.Entries, err = list(path)
		return h, nil, err
	case opReadLink:
		target, err := os.Readlink(path)
		return h, strings.NewReader(target), err
	case opWrite:
		file, _, err := open(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, fs.FileMode(first))
		if err != nil {
			return h, nil, err
		}
		_, err = io.Copy(file, stdin)
		return h, nil, errors.Join(err, file.Close())
	case opMkdirAll:
		return h, nil, os.MkdirAll(path, fs.FileMode(first))
	case opRemove:
		return h, nil, os.Remove(path)
	case opRemoveAll:
		return h, nil, os.RemoveAll(path)
	}
	return h, nil, fmt.Errorf("unknown operation %q", op)
}

// open does not wait on a FIFO, and refuses that and any device: those have no end.
func open(path string, flag int, perm fs.FileMode) (*os.File, fs.FileInfo, error) {
	file, err := os.OpenFile(path, flag|syscall.O_NONBLOCK|syscall.O_NOCTTY, perm)
	if errors.Is(err, syscall.ENXIO) {
		return nil, nil, safefs.ErrIrregular
	} else if err != nil {
		return nil, nil, err
	}
	i, err := file.Stat()
	if err == nil && !i.IsDir() && !i.Mode().IsRegular() {
		err = safefs.ErrIrregular
	}
	return file, i, err
}

func list(path string) (entries []info, err error) {
	dir, _, err := open(path, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	found, err := dir.Readdir(maxEntries + 1)
	if len(found) > maxEntries {
		return nil, fmt.Errorf("over %d entries", maxEntries)
	} else if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	for _, i := range found {
		entries = append(entries, infoOf(i))
	}
	return entries, nil
}
