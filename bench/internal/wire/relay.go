package wire

import (
	"bufio"
	"bytes"
	"fmt"
	"log"
	"net"
	"os"
	"sync/atomic"
	"time"

	"github.com/dlock/dlock/bench/internal/pause"
)

type relay struct {
	target string
	delay  time.Duration
	trips  atomic.Int64
}

// ServeIfAsked returns at once, unless Start made this process. Then it relays
// until its input ends, as it does when the parent dies.
func ServeIfAsked() {
	order, asked := os.LookupEnv(variable)
	if !asked {
		return
	}
	var r relay
	if _, err := fmt.Sscan(order, &r.target, &r.delay); err != nil {
		log.Fatalf("%s: %v", variable, err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				log.Fatal(err)
			}
			go r.serve(client)
		}
	}()
	fmt.Println(listener.Addr())
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		fmt.Println(r.trips.Load())
	}
	os.Exit(0)
}

type packet struct {
	data []byte
	due  time.Time
}

// serve puts the whole delay on requests. Every path from one client to another
// is a request and then a reply, so nobody can tell this from half each way, and
// it takes one timer instead of two.
func (r *relay) serve(client net.Conn) {
	defer client.Close()
	server, err := net.Dial("tcp", r.target)
	if err != nil {
		return
	}
	defer server.Close()

	// Reading ahead lets delays overlap, as they do on a long wire.
	var asked atomic.Bool
	flying := make(chan packet, 1024)
	go func() {
		defer close(flying)
		each(client, func(data []byte) { flying <- packet{bytes.Clone(data), time.Now().Add(r.delay)} })
	}()
	go func() {
		defer client.Close()
		each(server, func(data []byte) {
			if asked.Swap(false) {
				r.trips.Add(1)
			}
			_, _ = client.Write(data)
		})
	}()

	timer, err := pause.New()
	if err != nil {
		log.Fatal(err)
	}
	defer timer.Close()
	for p := range flying {
		if err := timer.Sleep(time.Until(p.due)); err != nil {
			log.Fatal(err)
		}
		asked.Store(true)
		_, _ = server.Write(p.data)
	}
}

// each passes on what it reads until the connection ends. A write to a broken
// connection needs no check, since the read of it fails too.
func each(conn net.Conn, fn func([]byte)) {
	buffer := make([]byte, 64<<10)
	for {
		n, err := conn.Read(buffer)
		if err != nil {
			return
		}
		fn(buffer[:n])
	}
}
