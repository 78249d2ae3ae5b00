// Package address converts between the ways RoQ writes addresses: host names, GCM lists and
// "host:port".
package address

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
)

// The default ports that an address may leave out.
const (
	LookupPort = 5000
	HostPort   = 5100
)

const nameCharacters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_"

// Join returns "host:port", with brackets around an IPv6 address.
func Join(host string, port int) string { return net.JoinHostPort(host, strconv.Itoa(port)) }

// HostName is the name of the host that is reached at host and port.
func HostName(host string, port int) string {
	if port == HostPort {
		return host
	}
	return Join(host, port)
}

// OfHost returns the "host:port" to dial for a host's name.
func OfHost(name string) string {
	if _, _, err := net.SplitHostPort(name); err == nil {
		return name
	}
	return Join(Machine(name), HostPort)
}

// Machine returns an address or a host's name without its port.
func Machine(addr string) string {
	if host, _, err := net.SplitHostPort(addr); err == nil {
		return host
	}
	return strings.Trim(addr, "[]")
}

// ParseGCMs turns "A,B:6000" into "host:port" addresses, with defaultPort where there is none.
func ParseGCMs(list string, defaultPort int) ([]string, error) {
	var addrs []string
	for item := range strings.SplitSeq(list, ",") {
		item = strings.TrimPrefix(strings.TrimSpace(item), "tcp://")
		if item == "" {
			continue
		}
		addr, err := withPort(item, defaultPort)
		if err != nil {
			return nil, fmt.Errorf("bad GCM address %q: %w", item, err)
		}
		addrs = append(addrs, addr)
	}
	if len(addrs) == 0 {
		return nil, errors.New("no GCM address given: write HOST or HOST:PORT")
	}
	return addrs, nil
}

func withPort(addr string, port int) (string, error) {
	if _, text, err := net.SplitHostPort(addr); err == nil {
		port, err = strconv.Atoi(text)
		if err != nil || port < 1 || port > 65535 {
			return "", errors.New("the port must be a number from 1 to 65535")
		}
	}
	host := Machine(addr)
	if err := CheckMachine(host); err != nil {
		return "", err
	}
	return Join(host, port), nil
}

// CheckMachine says why host is neither an IP address nor a DNS name, or returns nil.
func CheckMachine(host string) error {
	if _, err := netip.ParseAddr(host); err == nil {
		return nil
	}
	if host == "" || len(host) > 253 || strings.Trim(host, nameCharacters) != "" {
		return errors.New("want an IP address or a host name")
	}
	return nil
}
