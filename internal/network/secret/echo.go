package secret

import (
	"bytes"
	"compress/gzip"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

const (
	// minEcho is the shortest value that is swapped back. A shorter one turns up in ordinary data.
	minEcho = 8
	// maxMeasured is the longest body that is read whole to correct its Content-Length.
	maxMeasured = 64 << 10
)

// An Echo takes values out of the response to one request.
type Echo struct {
	binding Binding
	swaps   []swap
	used    []Secret
}

type swap struct{ from, to []byte }

func (e *Echo) watch(value, standIn string) {
	if len(value) >= minEcho {
		e.swaps = append(e.swaps, swap{[]byte(value), []byte(standIn)})
	}
}

// Header swaps back in headers or trailers.
func (e *Echo) Header(h http.Header) {
	for _, values := range h {
		for i := range values {
			for _, s := range e.swaps {
				values[i] = strings.ReplaceAll(values[i], string(s.from), string(s.to))
			}
		}
	}
}

// Response swaps back in a response's status, headers and body. The trailers come later, and are left to Header.
func (e *Echo) Response(r *http.Response) error {
	if e.binding.exclusive() {
		e.binding.rememberCookies(r.Header)
	}
	if len(e.swaps) == 0 {
		return nil
	}
	r.Status = ""
	e.Header(r.Header)
	bodiless := r.Request.Method == http.MethodHead || r.StatusCode == http.StatusNotModified || r.ContentLength == 0
	if bodiless || r.StatusCode == http.StatusSwitchingProtocols {
		return nil
	}
	var body io.Reader = r.Body
	if strings.EqualFold(r.Header.Get("Content-Encoding"), "gzip") && r.StatusCode != http.StatusPartialContent {
		body, r.ContentLength = &lazyGzip{src: body}, -1
		r.Header.Del("Content-Encoding")
		r.Header.Del("Content-Length")
	}
	kind := r.Header.Get("Content-Type")
	swaps := e.swaps
	resizes := slices.ContainsFunc(swaps, func(s swap) bool { return len(s.from) != len(s.to) })
	framed := strings.HasPrefix(kind, "application/grpc") || r.StatusCode == http.StatusPartialContent
	measure := resizes && !framed && r.ContentLength > 0 && r.ContentLength <= maxMeasured && !strings.HasPrefix(kind, "text/event-stream")
	if framed || r.ContentLength > 0 && !measure {
		swaps = sameLength(swaps)
	}
	body = &swapReader{src: body, swaps: swaps}
	if measure {
		whole, err := io.ReadAll(body)
		if err != nil {
			return err
		}
		body, r.ContentLength = bytes.NewReader(whole), int64(len(whole))
		r.Header.Set("Content-Length", strconv.Itoa(len(whole)))
	}
	r.Body = struct {
		io.Reader
		io.Closer
	}{body, r.Body}
	return nil
}

// sameLength cuts or pads each stand-in to the length of its value.
func sameLength(swaps []swap) []swap {
	fitted := make([]swap, len(swaps))
	for i, s := range swaps {
		fitted[i] = swap{s.from, bytes.Repeat([]byte("*"), len(s.from))}
		copy(fitted[i].to, s.to)
	}
	return fitted
}

// keepReadableCodings stops a client from asking for a compression that would hide an echo.
func keepReadableCodings(h http.Header) {
	offered := h.Values("Accept-Encoding")
	if len(offered) == 0 {
		return
	}
	var kept []string
	for offer := range strings.SplitSeq(strings.Join(offered, ","), ",") {
		if coding, _, _ := strings.Cut(offer, ";"); strings.EqualFold(strings.TrimSpace(coding), "gzip") {
			kept = append(kept, strings.TrimSpace(offer))
		}
	}
	if len(kept) == 0 {
		kept = []string{"identity"}
	}
	h.Set("Accept-Encoding", kept[0])
}

// lazyGzip reads the gzip header on first use, so that the response's headers do not wait for it.
type lazyGzip struct {
	src    io.Reader
	reader *gzip.Reader
}

func (g *lazyGzip) Read(p []byte) (n int, err error) {
	if g.reader == nil {
		if g.reader, err = gzip.NewReader(g.src); err != nil {
			return 0, err
		}
	}
	return g.reader.Read(p)
}
