package source

import (
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// Digest returns the SHA-256 digest of a document.
func Digest(content []byte) v1.Hash {
	digest, _, _ := v1.SHA256(strings.NewReader(string(content))) // A strings.Reader cannot fail.
	return digest
}

// ReadDocument reads and closes a manifest or a config. It takes both results of the call that opened r, and passes an
// error on.
func ReadDocument(r io.ReadCloser, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	defer r.Close()
	content, err := io.ReadAll(io.LimitReader(r, MaxDocument+1))
	if len(content) > MaxDocument {
		return nil, fmt.Errorf("a manifest or a config is over %d MiB", MaxDocument>>20)
	}
	return content, err
}

func readBlob(get Getter, d v1.Descriptor) ([]byte, error) { return ReadDocument(openBlob(get, d)) }

// openBlob returns a reader that verifies the blob against its descriptor.
func openBlob(get Getter, d v1.Descriptor) (io.ReadCloser, error) {
	blob, err := newVerifyingReader(nil, d.Digest, d.Size)
	if err != nil {
		return nil, err
	}
	blob.ReadCloser, err = get(d)
	return blob, err
}

// Verify reads content to its end. It fails unless the content has the digest and is at most size bytes long.
func Verify(content io.Reader, digest v1.Hash, size int64) error {
	r, err := newVerifyingReader(io.NopCloser(content), digest, size)
	if err == nil {
		_, err = io.Copy(io.Discard, r)
	}
	return err
}

// A verifyingReader returns io.EOF only if the content has matched its digest and stayed within its size limit.
type verifyingReader struct {
	io.ReadCloser
	want      v1.Hash
	sum       hash.Hash
	remaining int64
}

func newVerifyingReader(r io.ReadCloser, want v1.Hash, limit int64) (*verifyingReader, error) {
	sum, err := v1.Hasher(want.Algorithm)
	if err != nil {
		return nil, errors.New("a digest is missing")
	}
	return &verifyingReader{r, want, sum, limit}, nil
}

func (r *verifyingReader) Read(p []byte) (int, error) {
	n, err := r.ReadCloser.Read(p)
	r.sum.Write(p[:n])
	r.remaining -= int64(n)
	if r.remaining < 0 {
		return 0, fmt.Errorf("the content of %s is too large", r.want)
	}
	if errors.Is(err, io.EOF) && hex.EncodeToString(r.sum.Sum(nil)) != r.want.Hex {
		return 0, fmt.Errorf("the content of %s %w", r.want, ErrDigest)
	}
	return n, err
}
