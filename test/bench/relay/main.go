// Command relay copies one publisher's bytes to every subscriber, and parses nothing. It is what a
// broker would cost if routing were free. It ends when the publisher hangs up.
package main

import (
	"io"
	"log"
	"net"
	"os"
	"strconv"
)

const bufferSize = 1 << 20

func main() {
	log.SetFlags(0)
	log.SetPrefix("relay: ")
	if len(os.Args) != 4 {
		log.Fatal("usage: relay FRONT BACK SUBSCRIBERS")
	}
	front, back := must(net.Listen("tcp", os.Args[1])), must(net.Listen("tcp", os.Args[2]))
	var subscribers []io.Writer
	for range must(strconv.Atoi(os.Args[3])) {
		subscribers = append(subscribers, must(back.Accept()))
	}
	publisher := must(front.Accept())
	// The wrapper hides the socket's WriteTo, so that the bytes pass through this buffer.
	must(io.CopyBuffer(io.MultiWriter(subscribers...), struct{ io.Reader }{publisher}, make([]byte, bufferSize)))
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
