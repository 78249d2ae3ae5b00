package factory

import (
	"encoding/binary"
	"maps"
	"math"
	"slices"
	"unicode/utf16"
)

// This file writes two of Java's collections, as chapter 6 of the Java Object Serialization Specification lays them out.

const streamHeader = "\xac\xed\x00\x05"

// The tags that begin the parts of a stream.
const (
	tagNull       = 0x70
	tagClass      = 0x72
	tagObject     = 0x73
	tagString     = 0x74
	tagBlock      = 0x77
	tagEndBlock   = 0x78
	tagLongString = 0x7c
)

// classFlags say that a class is serialisable, and writes more than its fields.
const classFlags = 0x03

// The serialVersionUID of each class.
const (
	arrayListVersion = 8683452581122892189
	hashMapVersion   = 362498820763181265
)

// field is a primitive of four bytes. Its kind is 'I' for an int, or 'F' for a float.
type field struct {
	kind byte
	name string
	bits uint32
}

// arrayList returns a whole stream that holds an ArrayList<String>.
func arrayList(items []string) []byte {
	size := uint32(len(items))
	return collection("java.util.ArrayList", arrayListVersion, []field{{'I', "size", size}}, []uint32{size}, items)
}

// hashMap returns a whole stream that holds a HashMap<String, String>.
func hashMap(entries map[string]string) []byte {
	const loadFactor = 0.5
	size, buckets := uint32(len(entries)), uint32(16)
	for buckets/2 <= size { // Java 6 uses this number as it is, and needs a power of two.
		buckets *= 2
	}
	var items []string
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		items = append(items, key, entries[key])
	}
	fields := []field{{'F', "loadFactor", math.Float32bits(loadFactor)}, {'I', "threshold", buckets / 2}}
	return collection("java.util.HashMap", hashMapVersion, fields, []uint32{buckets, size}, items)
}

// collection returns the stream of an object that writes its fields, then some counts, and then its items.
func collection(class string, version uint64, fields []field, counts []uint32, items []string) []byte {
	b := append([]byte(streamHeader), tagObject, tagClass)
	b = appendShort(b, []byte(class))
	b = binary.BigEndian.AppendUint64(b, version)
	b = append(b, classFlags)
	b = binary.BigEndian.AppendUint16(b, uint16(len(fields)))
	for _, f := range fields {
		b = appendShort(append(b, f.kind), []byte(f.name))
	}
	b = append(b, tagEndBlock, tagNull) // The class has no annotations, and no serialisable superclass.

	for _, f := range fields {
		b = binary.BigEndian.AppendUint32(b, f.bits)
	}
	b = append(b, tagBlock, byte(4*len(counts)))
	for _, count := range counts {
		b = binary.BigEndian.AppendUint32(b, count)
	}
	for _, item := range items {
		b = appendString(b, item)
	}
	return append(b, tagEndBlock)
}

func appendString(b []byte, s string) []byte {
	text := modifiedUTF8(s)
	if len(text) <= math.MaxUint16 {
		return appendShort(append(b, tagString), text)
	}
	return append(binary.BigEndian.AppendUint64(append(b, tagLongString), uint64(len(text))), text...)
}

func appendShort(b, text []byte) []byte {
	return append(binary.BigEndian.AppendUint16(b, uint16(len(text))), text...)
}

// modifiedUTF8 encodes each UTF-16 unit by itself, and a zero in two bytes.
func modifiedUTF8(s string) (b []byte) {
	for _, unit := range utf16.Encode([]rune(s)) {
		switch {
		case unit != 0 && unit < 0x80:
			b = append(b, byte(unit))
		case unit < 0x800:
			b = append(b, 0xc0|byte(unit>>6), 0x80|byte(unit&0x3f))
		default:
			b = append(b, 0xe0|byte(unit>>12), 0x80|byte(unit>>6&0x3f), 0x80|byte(unit&0x3f))
		}
	}
	return b
}
