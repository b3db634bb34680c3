package sniff

import (
	"io"
	"net/http"

	"golang.org/x/net/http2/hpack"
)

// The framing of RFC 9113.
const (
	http2Preface = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
	frameHeader  = 9

	frameHeaders      = 0x1
	frameContinuation = 0x9

	flagEndHeaders = 0x4
	flagPadded     = 0x8
	flagPriority   = 0x20

	firstHeaderTable = 4096
	maxHeaderTable   = 64 << 10
)

// forwardFrames forwards unencrypted HTTP/2, which gRPC often uses, and checks each request. It never returns nil.
func (s *Stream) forwardFrames(dst io.Writer, check func(Claim) error) error {
	if err := s.fillTo(len(http2Preface)); err != nil {
		return err
	}
	if string(s.buf[:len(http2Preface)]) != http2Preface {
		return ErrMalformed
	}
	err := s.forwardBuffered(dst, len(http2Preface))
	decoder := hpack.NewDecoder(firstHeaderTable, nil)
	decoder.SetAllowedMaxDynamicTableSize(maxHeaderTable)
	decoder.SetMaxStringLength(MaxHead)
	for err == nil {
		if err := s.fillTo(frameHeader); err != nil {
			return err
		}
		switch frameType := s.buf[3]; frameType {
		case frameHeaders:
			err = s.forwardHeaders(dst, decoder, check)
		case frameContinuation:
			err = ErrMalformed
		default:
			err = s.forwardBody(dst, int64(frameSize(s.buf)))
		}
	}
	return err
}

// frameSize returns the size of the frame that starts at b, including its header.
func frameSize(b []byte) int {
	return frameHeader + (int(b[0])<<16 | int(b[1])<<8 | int(b[2]))
}

// forwardHeaders decodes and checks one header block, and then forwards its frames unchanged.
func (s *Stream) forwardHeaders(dst io.Writer, decoder *hpack.Decoder, check func(Claim) error) error {
	block, size, err := s.headerBlock()
	if err != nil {
		return err
	}
	claim, decoded := Claim{Header: http.Header{}}, 0
	decoder.SetEmitFunc(func(field hpack.HeaderField) {
		decoded += int(field.Size())
		if decoded > MaxHead {
			return
		}
		switch name := http.CanonicalHeaderKey(field.Name); name {
		case ":authority", "Host":
			claim.Hosts = append(claim.Hosts, field.Value)
		case ":path":
			claim.Target = field.Value
		default:
			claim.Header.Add(name, field.Value)
		}
	})
	if _, err := decoder.Write(block); err != nil || decoder.Close() != nil || decoded > MaxHead {
		return ErrMalformed
	}
	if err := check(claim); err != nil {
		return err
	}
	return s.forwardBuffered(dst, size)
}

// headerBlock joins the payloads of a HEADERS frame and its CONTINUATION frames. It also returns the total size of
// those frames in buf.
func (s *Stream) headerBlock() (block []byte, size int, err error) {
	defer s.startHeadTimeout()()
	for {
		start := size
		if err := s.fillTo(start + frameHeader); err != nil {
			return nil, 0, err
		}
		kind, flags := s.buf[start+3], s.buf[start+4]
		size += frameSize(s.buf[start:])
		if size > MaxHead || start > 0 && kind != frameContinuation {
			return nil, 0, ErrMalformed
		}
		if err := s.fillTo(size); err != nil {
			return nil, 0, err
		}
		from, to := start+frameHeader, size
		if kind == frameHeaders && flags&flagPadded != 0 && from < to {
			from, to = from+1, to-int(s.buf[from])
		}
		if kind == frameHeaders && flags&flagPriority != 0 {
			from += 5
		}
		if from > to {
			return nil, 0, ErrMalformed
		}
		block = append(block, s.buf[from:to]...)
		if flags&flagEndHeaders != 0 {
			return block, size, nil
		}
	}
}
