"""The functions that LLVM calls for float16 on an x86 processor without F16C, as LLVM IR.

A C compiler would link them from its own runtime library, which a Python process need not have.
"""

from __future__ import annotations

_EXTEND = """
define float @opweave_entry(half %half) nounwind {
  %short = bitcast half %half to i16
  %bits = zext i16 %short to i32
  %size = and i32 %bits, 32767
  %moved = shl i32 %size, 13
  ; the exponent's bias goes from 15 to 127
  %normal = add i32 %moved, 939524096
  ; a subnormal number counts steps of 2**-24
  %steps = sitofp i32 %size to float
  %scaled = fmul float %steps, 0x3E70000000000000
  %subnormal = bitcast float %scaled to i32
  ; infinity or NaN
  %special = or i32 %moved, 2139095040
  %is_subnormal = icmp ult i32 %size, 1024
  %is_special = icmp uge i32 %size, 31744
  %finite = select i1 %is_subnormal, i32 %subnormal, i32 %normal
  %unsigned = select i1 %is_special, i32 %special, i32 %finite
  %low_sign = and i32 %bits, 32768
  %sign = shl i32 %low_sign, 16
  %signed = or i32 %unsigned, %sign
  %result = bitcast i32 %signed to float
  ret float %result
}
"""

_TRUNCATE = """
define half @opweave_entry(float %float) nounwind {
  %bits = bitcast float %float to i32
  %size = and i32 %bits, 2147483647
  %top = lshr i32 %size, 13
  ; the bias goes from 127 to 15; adding 4095 and the last kept bit rounds to nearest, ties to even
  %odd = and i32 %top, 1
  %rebiased = sub i32 %size, 939520001
  %rounded = add i32 %rebiased, %odd
  %normal = lshr i32 %rounded, 13
  ; floats beside 0.5 are 2**-24 apart, so the sum rounds a subnormal result
  %magnitude = bitcast i32 %size to float
  %sum = fadd float %magnitude, 0.5
  %sum_bits = bitcast float %sum to i32
  %subnormal = sub i32 %sum_bits, 1056964608
  %payload = and i32 %top, 1023
  %nan = or i32 %payload, 32256
  ; below 2**-14; from 2**16; above infinity
  %is_subnormal = icmp ult i32 %size, 947912704
  %overflows = icmp uge i32 %size, 1199570944
  %is_nan = icmp ugt i32 %size, 2139095040
  %finite = select i1 %is_subnormal, i32 %subnormal, i32 %normal
  %number = select i1 %overflows, i32 31744, i32 %finite
  %unsigned = select i1 %is_nan, i32 %nan, i32 %number
  %high = lshr i32 %bits, 16
  %sign = and i32 %high, 32768
  %signed = or i32 %unsigned, %sign
  %short = trunc i32 %signed to i16
  %result = bitcast i16 %short to half
  ret half %result
}
"""

LIBCALLS = {"__extendhfsf2": _EXTEND, "__truncsfhf2": _TRUNCATE}
