package commitlog

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/roq-go/roq/internal/storage/vfs"
)

// An envelope is four magic bytes, the format's version, a body, and a checksum of those three.
// Everything on disk but the entries is in an envelope.
const (
	formatVersion = 1
	envelopeBytes = 12

	segmentMagic   = "RoQS"
	indexMagic     = "RoQI"
	manifestMagic  = "RoQM"
	watermarkMagic = "RoQW"
	lastMagic      = "RoQL"
	stateMagic     = "RoQF"
)

var (
	errChecksum = errors.New("checksum mismatch")
	errShort    = errors.New("the file is cut short")
	// errMissing is not fs.ErrNotExist, which would invite the caller to start an empty log.
	errMissing = errors.New("the file is missing")
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(data []byte) uint32 { return crc32.Checksum(data, castagnoli) }

func wrap(magic string, body []byte) []byte {
	out := append(make([]byte, 0, envelopeBytes+len(body)), magic...)
	out = binary.LittleEndian.AppendUint32(out, formatVersion)
	out = append(out, body...)
	return binary.LittleEndian.AppendUint32(out, checksum(out))
}

// unwrap returns the body of the named file's envelope. An intact envelope of
// another version is an error, but not damage: nothing should be rebuilt over it.
func (d directory) unwrap(name, magic string, envelope []byte) ([]byte, error) {
	if len(envelope) < envelopeBytes {
		return nil, d.damage(name, errShort)
	}
	end := len(envelope) - 4
	if checksum(envelope[:end]) != binary.LittleEndian.Uint32(envelope[end:]) {
		return nil, d.damage(name, errChecksum)
	}
	if string(envelope[:4]) != magic {
		return nil, d.damage(name, fmt.Errorf("it starts with %q, not %q", envelope[:4], magic))
	}
	if version := binary.LittleEndian.Uint32(envelope[4:]); version != formatVersion {
		return nil, fmt.Errorf("%s has storage format %d and this build reads format %d: run the version of RoQ that wrote it",
			d.join(name), version, formatVersion)
	}
	return envelope[8:end], nil
}

func (d directory) load(name, magic string) ([]byte, error) {
	envelope, err := vfs.ReadFile(d.fs, d.join(name))
	d.spare.Expect(len(envelope))
	if err != nil {
		return nil, err
	}
	return d.unwrap(name, magic, envelope)
}

// pack lays fixed-size values end to end, little-endian and without padding.
func pack(values ...any) []byte {
	var out []byte
	for _, value := range values {
		var err error
		out, err = binary.Append(out, binary.LittleEndian, value)
		if err != nil {
			panic(err) // Only a type without a fixed size fails, which no input can cause.
		}
	}
	return out
}

// unpack undoes pack, and reports whether the values used up body exactly.
func unpack(body []byte, values ...any) bool {
	for _, value := range values {
		n, err := binary.Decode(body, binary.LittleEndian, value)
		if err != nil {
			return false
		}
		body = body[n:]
	}
	return len(body) == 0
}
