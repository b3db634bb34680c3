package source

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"io"

	"github.com/klauspost/compress/zstd"
)

const (
	gzipMagic = "\x1f\x8b\x08"
	zstdMagic = "\x28\xb5\x2f\xfd"
	// maxWindow limits the memory that a layer can make the zstd decoder use. The zstd program has the same limit.
	maxWindow = 128 << 20
)

func isCompressed(start []byte) bool {
	return bytes.HasPrefix(start, []byte(gzipMagic)) || bytes.HasPrefix(start, []byte(zstdMagic))
}

// decompress detects the compression from the content, as container engines do, because media types are often wrong.
func decompress(r io.Reader) (io.ReadCloser, error) {
	buffered := bufio.NewReaderSize(r, 256<<10)
	start, _ := buffered.Peek(len(zstdMagic)) // The next read returns the same error.
	switch {
	case !isCompressed(start):
		return io.NopCloser(buffered), nil
	case start[0] == gzipMagic[0]:
		return gzip.NewReader(buffered)
	}
	decoder, err := zstd.NewReader(buffered, zstd.WithDecoderMaxWindow(maxWindow), zstd.WithDecoderConcurrency(1))
	if err != nil {
		return nil, err
	}
	return decoder.IOReadCloser(), nil
}
