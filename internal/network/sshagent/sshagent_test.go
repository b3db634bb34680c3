package sshagent

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"strings"
	"testing"
)

const success = "\x00\x00\x00\x01\x06"

func frame(body string) string {
	return string(binary.BigEndian.AppendUint32(nil, uint32(len(body)))) + body
}

// filter returns what the agent got, and what the client got.
func filter(input string) (passed, replies string, err error) {
	type duplex struct {
		io.Reader
		io.Writer
	}
	var toAgent, toClient bytes.Buffer
	agent := duplex{strings.NewReader(strings.Repeat(success, len(input))), &toAgent}
	err = Filter(duplex{strings.NewReader(input), &toClient}, agent, func() {}, func() {})
	return toAgent.String(), toClient.String(), err
}

func TestOnlyListingAndSigningPass(t *testing.T) {
	bodies := map[string]bool{
		"\x1b" + frame("session-bind@openssh.com") + "rest": true,
		"\x1b" + frame("session-bind@openssh.com.evil"):     false,
		"\x1b" + frame("query"):                             false,
	}
	for kind := range 256 {
		bodies[string([]byte{byte(kind)})] = kind == 11 || kind == 13
	}
	for body, pass := range bodies {
		wantPassed, wantReply := "", failureReply
		if pass {
			wantPassed, wantReply = frame(body), success
		}
		if passed, reply, err := filter(frame(body)); err != nil || passed != wantPassed || reply != wantReply {
			t.Errorf("%q: passed %q, replied %q, %v", body, passed, reply, err)
		}
	}
}

func TestOnlySigningIsAnnounced(t *testing.T) {
	requests := bytes.NewBufferString(frame("\x0b") + frame("\x0dkey") + frame("\x13"))
	signed := 0
	err := Filter(bufio.NewReadWriter(bufio.NewReader(requests), bufio.NewWriter(io.Discard)),
		bytes.NewBufferString(success+success), func() { signed++ }, func() {})
	if err != nil || signed != 1 {
		t.Errorf("%d signatures, %v", signed, err)
	}
}

func TestSizeIsBounded(t *testing.T) {
	for size, want := range map[int]error{0: errSize, maxMessage: nil, maxMessage + 1: errSize} {
		if _, _, err := filter(frame(strings.Repeat("\x0d", size))); !errors.Is(err, want) {
			t.Errorf("%d bytes: %v", size, err)
		}
	}
}

func FuzzFilter(f *testing.F) {
	f.Add(frame("\x0b") + frame("\x13") + frame(sessionBind) + frame("\x0dkey"))
	f.Fuzz(func(t *testing.T, input string) {
		passed, _, _ := filter(input)
		for passed != "" {
			end := 4 + binary.BigEndian.Uint32([]byte(passed))
			body := passed[4:end]
			if body[0] != 11 && body[0] != 13 && !strings.HasPrefix(body, "\x1b"+frame("session-bind@openssh.com")) {
				t.Fatalf("the agent got %q", body)
			}
			passed = passed[end:]
		}
	})
}
