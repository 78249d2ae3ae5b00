package main

import (
	"fmt"
	"math/rand/v2"
	"net"
)

// Each process gets a block of ports, above those that Linux gives to outgoing connections.
const (
	firstPort = 61000
	blockSize = 32
	blocks    = 128
)

// A portBlock is the first port of a block. A listener there keeps other runs out of the rest.
type portBlock int

func (b portBlock) port(i int) int    { return int(b) + 1 + i }
func (b portBlock) last() int         { return int(b) + blockSize - 1 }
func (b portBlock) addr(i int) string { return loopback(b.port(i)) }

func loopback(port int) string { return fmt.Sprintf("127.0.0.1:%d", port) }

// claimPorts returns count blocks that are free, and the turn's own until it ends.
func (t *turn) claimPorts(count int) ([]portBlock, error) {
	var claimed []portBlock
	for _, i := range rand.Perm(blocks) {
		block := portBlock(firstPort + i*blockSize)
		claim, err := net.Listen("tcp", loopback(int(block)))
		if err != nil {
			continue
		}
		t.atEnd(claim.Close)
		if block.isFree() {
			claimed = append(claimed, block)
		}
		if len(claimed) == count {
			return claimed, nil
		}
	}
	return nil, fmt.Errorf("too few ports are free from %d to %d", firstPort, firstPort+blocks*blockSize-1)
}

func (b portBlock) isFree() bool {
	for port := b.port(0); port <= b.last(); port++ {
		listener, err := net.Listen("tcp", loopback(port))
		if err != nil || listener.Close() != nil {
			return false
		}
	}
	return true
}
