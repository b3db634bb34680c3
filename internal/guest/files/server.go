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

// Main takes over the process if it was started to carry out a file operation. Otherwise it returns at once.
func Main() {
	if len(os.Args) < 2 || os.Args[1] != commandArg {
		return
	}
	if err := serve(os.Args[2:], os.Stdin, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// serve carries out one operation and writes the reply. It returns an error only when the reply cannot report it.
func serve(args []string, stdin io.Reader, stdout io.Writer) error {
	if len(args) != 4 {
		return errors.New(commandArg + " is started only by paddock")
	}
	first, _ := strconv.ParseInt(args[2], 10, 64)
	second, _ := strconv.ParseInt(args[3], 10, 64)
	head, content, err := runOperation(operation(args[0]), args[1], first, second, stdin)
	if err != nil {
		head = header{Error: err.Error()}
		for name, errno := range errnos() {
			if errors.Is(err, errno) {
				head.Errno = name
			}
		}
	}
	if err := json.NewEncoder(stdout).Encode(head); err != nil || content == nil {
		return err
	}
	_, err = io.Copy(stdout, content)
	return err
}

// runOperation returns the header and the content of a reply. It may leave a file open, because the process is about to
// exit.
func runOperation(op operation, path string, first, second int64, stdin io.Reader) (head header, content io.Reader, err error) {
	switch op {
	case opStat, opLstat:
		stat := os.Stat
		if op == opLstat {
			stat = os.Lstat
		}
		info, err := stat(path)
		if err != nil {
			return head, nil, err
		}
		return header{Info: newFileInfo(info)}, nil, nil
	case opRead:
		file, info, err := openNonBlocking(path, os.O_RDONLY, 0)
		if err != nil {
			return head, nil, err
		}
		if !info.IsDir() {
			content = io.NewSectionReader(file, first, second)
		}
		return header{Info: newFileInfo(info)}, content, nil
	case opList:
		head.Entries, err = listDir(path)
		return head, nil, err
	case opReadLink:
		target, err := os.Readlink(path)
		return head, strings.NewReader(target), err
	case opWrite:
		file, _, err := openNonBlocking(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, fs.FileMode(first))
		if err != nil {
			return head, nil, err
		}
		_, err = io.Copy(file, stdin)
		return head, nil, errors.Join(err, file.Close())
	case opMkdirAll:
		return head, nil, os.MkdirAll(path, fs.FileMode(first))
	case opRemove:
		return head, nil, os.Remove(path)
	case opRemoveAll:
		return head, nil, os.RemoveAll(path)
	}
	return head, nil, fmt.Errorf("unknown operation %q", op)
}

// openNonBlocking opens a regular file or a directory. It refuses FIFOs and devices without blocking, because reading
// them may never end.
func openNonBlocking(path string, flag int, perm fs.FileMode) (*os.File, fs.FileInfo, error) {
	file, err := os.OpenFile(path, flag|syscall.O_NONBLOCK|syscall.O_NOCTTY, perm)
	if errors.Is(err, syscall.ENXIO) {
		return nil, nil, safefs.ErrIrregular
	}
	if err != nil {
		return nil, nil, err
	}
	info, err := file.Stat()
	if err == nil && !info.IsDir() && !info.Mode().IsRegular() {
		err = safefs.ErrIrregular
	}
	return file, info, err
}

func listDir(path string) (entries []fileInfo, err error) {
	dir, _, err := openNonBlocking(path, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	found, err := dir.Readdir(maxEntries + 1)
	if len(found) > maxEntries {
		return nil, fmt.Errorf("over %d entries", maxEntries)
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	for _, i := range found {
		entries = append(entries, newFileInfo(i))
	}
	return entries, nil
}
