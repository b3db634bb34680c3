package git

import (
	"errors"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// appendRow appends a line of quoted fields. The Mirror's own files use this format because, unlike JSON, it preserves
// names that are not UTF-8.
func appendRow(data []byte, fields ...string) []byte {
	for _, field := range fields {
		data = append(strconv.AppendQuote(data, field), ' ')
	}
	return append(data, '\n')
}

// parseRows yields the rows that have exactly width fields. It skips any other line, such as one that a crash
// truncated.
func parseRows(data string, width int) iter.Seq[[]string] {
	return func(yield func([]string) bool) {
		for line := range strings.Lines(data) {
			fields := make([]string, 0, width)
			for {
				quoted, err := strconv.QuotedPrefix(line)
				if err != nil {
					break
				}
				field, _ := strconv.Unquote(quoted)
				fields = append(fields, field)
				line = strings.TrimPrefix(line[len(quoted):], " ")
			}
			if len(fields) == width && !yield(fields) {
				return
			}
		}
	}
}

// readStateFile returns the content of one of the Mirror's own files. A missing file counts as empty.
func readStateFile(file string) (string, error) {
	data, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return string(data), err
}

// appendStateFile appends rows to one of the Mirror's logs. It starts a new line first, in case the last write was
// truncated.
func appendStateFile(file string, rows []byte) error {
	if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
		return err
	}
	log, err := os.OpenFile(file, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = log.Write(append([]byte{'\n'}, rows...))
	return errors.Join(err, log.Close())
}
