package zk

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"net"
	"time"
)

// A socket is one connection to a server.
type socket struct {
	net.Conn
	reader   *bufio.Reader
	dialed   time.Time
	patience time.Duration
	greeted  bool
	granted  time.Duration // the session timeout in the server's greeting
}

func (s *socket) Read(p []byte) (int, error) {
	if !s.greeted {
		_ = s.SetReadDeadline(time.Now().Add(s.patience))
		// Its length, the protocol's version, and the timeout in milliseconds.
		head, err := s.reader.Peek(12)
		if err != nil {
			return 0, err
		}
		if length := binary.BigEndian.Uint32(head); length > 256 {
			return 0, fmt.Errorf("a greeting of %d bytes is not ZooKeeper's", length)
		}
		s.greeted, s.granted = true, time.Duration(binary.BigEndian.Uint32(head[8:]))*time.Millisecond
	}
	return s.reader.Read(p)
}

// Write leaves it to Read to report a failure. go-zookeeper fails a request twice
// if its write fails, and hangs for ever if there is no room for the second
// error, as when the request is a login that it replays.
func (s *socket) Write(p []byte) (int, error) {
	if _, err := s.Conn.Write(p); err != nil {
		_ = s.Close()
	}
	return len(p), nil
}
