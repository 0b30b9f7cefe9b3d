// Reads requests from a file, samples a texture for each, and appends the results to another file.
#include <cstdio>
#include <vector>

enum Kind { kLine, kPlane, kVolume, kLines, kPlanes, kCube, kCubes, kPitched, kGathered };
struct Request { int kind, sizes[3], flags, channel, bits, mode, filter, normalized, points; };

__global__ void sample(int kind, cudaTextureObject_t t, const float4* points, float4* out) {
  auto [x, y, z, layer] = points[threadIdx.x];
  float4& value = out[threadIdx.x];
  if (kind == kLine) value = tex1D<float4>(t, x);
  if (kind == kPlane || kind == kPitched) value = tex2D<float4>(t, x, y);
  if (kind == kVolume) value = tex3DLod<float4>(t, x, y, z, 0);
  if (kind == kLines) value = tex1DLayered<float4>(t, x, layer);
  if (kind == kPlanes) value = tex2DLayered<float4>(t, x, y, layer);
  if (kind == kCube) value = texCubemap<float4>(t, x, y, z);
  if (kind == kCubes) value = texCubemapLayered<float4>(t, x, y, z, layer);
  if (kind == kGathered) value = tex2Dgather<float4>(t, x, y, 2);
}

int main(int, char** paths) {
  FILE *in = fopen(paths[1], "rb"), *out = fopen(paths[2], "wb");
  for (Request r; fread(&r, sizeof r, 1, in);) {
    size_t width = r.sizes[0], height = r.sizes[1] ?: 1, depth = r.sizes[2] ?: 1, row = width * r.bits / 2;
    std::vector<char> texels(row * height * depth);
    float4* points;
    cudaMallocManaged(&points, 2 * r.points * sizeof *points);
    fread(texels.data(), 1, texels.size(), in);
    fread(points, sizeof *points, r.points, in);

    auto format = cudaCreateChannelDesc(r.bits, r.bits, r.bits, r.bits, cudaChannelFormatKind(r.channel));
    cudaResourceDesc source = {r.kind == kPitched ? cudaResourceTypePitch2D : cudaResourceTypeArray};
    if (auto& rows = source.res.pitch2D; r.kind == kPitched) {
      rows = {nullptr, format, width, height};
      cudaMallocPitch(&rows.devPtr, &rows.pitchInBytes, row, height);
      cudaMemcpy2D(rows.devPtr, rows.pitchInBytes, texels.data(), row, row, height, cudaMemcpyDefault);
    } else {
      cudaMalloc3DArray(&source.res.array.array, &format, make_cudaExtent(width, r.sizes[1], r.sizes[2]), r.flags);
      cudaMemcpy3DParms copy = {};
      copy.srcPtr = make_cudaPitchedPtr(texels.data(), row, width, height);
      copy.dstArray = source.res.array.array;
      copy.extent = make_cudaExtent(width, height, depth);
      copy.kind = cudaMemcpyHostToDevice;
      cudaMemcpy3D(&copy);
    }
    auto mode = cudaTextureAddressMode(r.mode);
    cudaTextureDesc how = {{mode, mode, mode}, cudaTextureFilterMode(r.filter), cudaReadModeNormalizedFloat};
    how.normalizedCoords = r.normalized;
    cudaTextureObject_t texture;
    cudaCreateTextureObject(&texture, &source, &how, nullptr);
    sample<<<1, r.points>>>(r.kind, texture, points, points + r.points);
    cudaDestroyTextureObject(texture);
    if (cudaDeviceSynchronize()) return 1;
    fwrite(points + r.points, sizeof *points, r.points, out);
  }
  return fclose(out);
}
