/* What the two emulated boards, the micro:bit (Cortex-M0) and the MPS2 (Cortex-M4), both have. */
MEMORY
{
  FLASH : ORIGIN = 0x00000000, LENGTH = 256K
  RAM : ORIGIN = 0x20000000, LENGTH = 16K
}
