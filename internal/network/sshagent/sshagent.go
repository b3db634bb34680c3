// Package sshagent lets a sandbox sign with the user's ssh agent, and do nothing else with it.
package sshagent

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
)

const (
	// maxMessage is OpenSSH's own limit.
	maxMessage = 256 << 10
	sizeBytes  = 4

	// A message starts with its type.
	listKeys = 11
	sign     = 13
	// sessionBind is an extension, type 27, by which ssh tells the agent which host it has reached.
	sessionBind = "\x1b\x00\x00\x00\x18session-bind@openssh.com"
	failure     = "\x00\x00\x00\x01\x05"
)

var errSize = errors.New("an agent message is empty or too long")

// Filter passes a client's requests to the agent one at a time, until either fails or the client ends.
// It answers any other than listing, signing and session-bind with a failure, after calling refused.
// It calls signing before it passes on a request for a signature.
func Filter(client, agent io.ReadWriter, signing, refused func()) error {
	for {
		request, err := read(client)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if request[sizeBytes] == sign {
			signing()
		}
		reply := []byte(failure)
		if !permitted(request[sizeBytes:]) {
			refused()
		} else if reply, err = ask(agent, request); err != nil {
			return err
		}
		if _, err := client.Write(reply); err != nil {
			return err
		}
	}
}

func permitted(body []byte) bool {
	return body[0] == listKeys || body[0] == sign || bytes.HasPrefix(body, []byte(sessionBind))
}

func ask(agent io.ReadWriter, request []byte) ([]byte, error) {
	if _, err := agent.Write(request); err != nil {
		return nil, err
	}
	return read(agent)
}

// read returns one message, with its size in front.
func read(r io.Reader) ([]byte, error) {
	head := make([]byte, sizeBytes)
	if _, err := io.ReadFull(r, head); err != nil {
		return nil, err
	}
	size := binary.BigEndian.Uint32(head)
	if size == 0 || size > maxMessage {
		return nil, errSize
	}
	message := make([]byte, sizeBytes+size)
	copy(message, head)
	_, err := io.ReadFull(r, message[sizeBytes:])
	return message, err
}
