package machine

import (
	"bufio"
	"io"
	"os"

	"github.com/paddock-sandbox/paddock/internal/guest"
)

// serveGuest runs the guest. Each line on its standard input is a mark from the host, and starts a new link.
func serveGuest() error {
	type opened struct {
		port *os.File
		err  error
	}
	ports := make(chan opened)
	go func() {
		var o opened
		marks := bufio.NewScanner(os.Stdin)
		for marks.Scan() {
			// Closing the port ends the old link and discards its unread input. The host skips the old link's output
			// by looking for the mark.
			o.port.Close()
			o.port, o.err = openPort(LinkPort)
			if o.err == nil {
				_, o.err = o.port.Write(marks.Bytes())
			}
			ports <- o
		}
		ports <- opened{err: io.ErrUnexpectedEOF}
	}()
	return guest.ServeEach(func() (io.ReadWriteCloser, error) {
		o := <-ports
		return o.port, o.err
	})
}
