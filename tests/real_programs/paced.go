// paced.c, with a ticker.
package main

import (
	"encoding/binary"
	"fmt"
	"syscall"
	"time"
	"unsafe"
)

func main() {
	var attr [16]uint64
	var fds [1024]int
	var first, last uint64
	reading, none := make([]byte, 16), ^uintptr(0)
	for i := range fds {
		attr[0], attr[1], attr[4] = 128<<32, []uint64{0, 1, 4, 5}[i/256], 1
		fd, _, _ := syscall.Syscall6(syscall.SYS_PERF_EVENT_OPEN,
			uintptr(unsafe.Pointer(&attr)), none, uintptr(i%256), none, 0, 0)
		fds[i] = int(fd)
	}
	ticker := time.NewTicker(20 * time.Millisecond)
	for round := 0; round <= 20; round++ {
		<-ticker.C
		for i := len(fds) - 1; i >= 0; i-- {
			syscall.Read(fds[i], reading)
		}
		if last = binary.LittleEndian.Uint64(reading[8:]); round == 0 {
			first = last
		}
	}
	fmt.Println(20e9 / float64(last-first))
}
