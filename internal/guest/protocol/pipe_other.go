//go:build !linux

package protocol

import "errors"

func bytesInPipe(int) (int, error)  { return 0, errors.ErrUnsupported }
func peek(int, []byte) (int, error) { return 0, errors.ErrUnsupported }
func resizePipe(int, int) error     { return errors.ErrUnsupported }
